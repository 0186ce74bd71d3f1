// A table that is wider than the page scrolls by itself. Many browsers hide the scroll bar, so say it in words.
addEventListener("DOMContentLoaded", () => {
  for (const box of document.querySelectorAll(".table-wrapper, .output.text_html:has(table)")) {
    const cue = Object.assign(document.createElement("p"), {
      className: "scroll-cue",
      textContent: "Scroll the table sideways for more columns →",
      hidden: true,
    });
    box.before(cue);
    new ResizeObserver(() => {
      cue.hidden = box.scrollWidth <= box.clientWidth + 1;
      box.tabIndex = cue.hidden ? -1 : 0;
    }).observe(box);
  }
});
