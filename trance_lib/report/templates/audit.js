"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const cards = [...byId("cards").children];
const CARDS_AT_ONCE = 24, IMAGES_AT_ONCE = 48;
let mostCards = CARDS_AT_ONCE;

function list() {
  const words = byId("find").value.trim().toLowerCase(), order = byId("order").value;
  const matches = (card) =>
    ["class", "verdict"].every((key) => [card.dataset[key], ""].includes(byId(key).value)) &&
    card.querySelector(".about").textContent.toLowerCase().includes(words);
  const largestFirst = order === "number" ? -1 : 1;
  const found = cards.filter(matches).sort((a, b) => largestFirst * (b.dataset[order] - a.dataset[order]));
  const shown = found.slice(0, mostCards);
  for (const card of cards) card.hidden = !shown.includes(card);
  byId("cards").prepend(...shown);
  byId("more").hidden = found.length <= mostCards;
  byId("count").textContent = `Showing ${shown.length} of ${found.length} suspects.`;
  return shown;
}

function carriersOf(number) {
  const bits = atob(data.carriers[number]);
  const all = [...data.paths.keys()].filter((image) => (bits.charCodeAt(image >> 3) >> (image & 7)) & 1);
  return [...new Set([...data.strongest[number], ...all])];
}

function showMoreCarriers(card) {
  const grid = card.querySelector(".carriers"), images = carriersOf(card.dataset.number);
  for (const image of images.slice(grid.children.length, grid.children.length + IMAGES_AT_ONCE)) {
    const figure = grid.appendChild(document.createElement("figure"));
    if (image in data.pictures) figure.append(Object.assign(new Image(), { src: data.pictures[image], alt: "" }));
    const says = data.label[image] === data.predicted[image] ? "" : `, taken for ${data.predicted[image]}`;
    const textContent = `${data.paths[image].split(/[\\/]/).pop()}: ${data.label[image]}${says}`;
    figure.append(Object.assign(document.createElement("figcaption"), { textContent, title: data.paths[image] }));
  }
  card.querySelector(".more").hidden = grid.children.length === images.length;
}

function exportCarriers(number) {
  // A spreadsheet would run a name that starts like a formula.
  const cell = (value) => `"${String(value).replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const rows = carriersOf(number).map((i) => [data.paths[i], data.label[i], data.predicted[i], data.held[i]]);
  const text = [["path", "label", "predicted", "held_out"], ...rows].map((row) => row.map(cell).join(",")).join("\r\n");
  const href = URL.createObjectURL(new Blob(["\ufeff", text, "\r\n"], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: `suspect-${number}.csv` }).click();
}

function offerRepair() {
  const ticked = [...document.querySelectorAll(".tick :checked")].map((box) => +box.value).sort((a, b) => a - b);
  byId("repair").hidden = !ticked.length;
  byId("copy").textContent = "Copy";
  byId("command").textContent = data.command
    ? `${data.command} ${ticked.join(" ")} --out fixed.safetensors`
    : `repair = audit.repair([${ticked.join(", ")}])`;
}

function reveal(card) {
  if (card.hidden) {
    byId("controls").reset();
    byId("class").value = card.dataset.class;
    list();
  }
  card.querySelector("details").open = true;
  card.scrollIntoView();
  card.querySelector("summary").focus({ preventScroll: true });
}

byId("controls").addEventListener("input", () => { mostCards = CARDS_AT_ONCE; list(); });
byId("controls").addEventListener("submit", (event) => event.preventDefault());
byId("more").addEventListener("click", () => {
  mostCards += CARDS_AT_ONCE;
  list()[mostCards - CARDS_AT_ONCE].querySelector("input, summary").focus();
});
byId("copy").addEventListener("click", async () => {
  getSelection().selectAllChildren(byId("command"));
  const copied = await navigator.clipboard?.writeText(byId("command").textContent).then(() => true, () => false);
  byId("copy").textContent = copied || document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
});
for (const card of cards) {
  card.querySelector("details").addEventListener("toggle", () => showMoreCarriers(card), { once: true });
  card.querySelector(".more").addEventListener("click", () => showMoreCarriers(card));
  card.querySelector(".export").addEventListener("click", () => exportCarriers(card.dataset.number));
  card.querySelector(".tick input")?.addEventListener("change", offerRepair);
}
// Links are followed here, since in a notebook's frame the browser would load the notebook's own address.
document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (!link) return;
  event.preventDefault();
  const target = byId(link.getAttribute("href").slice(1));
  if (cards.includes(target)) return reveal(target);
  if ("class" in link.dataset) {
    byId("controls").reset();
    byId("class").value = link.dataset.class;
    list();
  }
  target.tabIndex = -1;
  target.scrollIntoView();
  target.focus({ preventScroll: true });
});
list();
offerRepair();
