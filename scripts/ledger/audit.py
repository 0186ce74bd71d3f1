"""The audit's benchmark."""

import json
from typing import Any

import numpy as np
import pandas as pd

from tests.benchmarks.planted.experiments import REMEDIES
from trance_lib.auditing.result import LEAST_EFFECT

from .results import RESULTS, table
from .tables import markdown

FOUND = 0.95  # AUROC
MOVES = 0.15  # the change in probability that counts as a strong reliance
COVERED = 0.85  # of a mark's pixels
FELL = 0.05  # in the accuracy of the worst group
REAL = {"xrays": "X-rays", "pacs": "PACS", "bar": "BAR"}


def audited() -> pd.DataFrame:
    cells = table("planted", "audit").dropna(subset="found_as")
    is_its_kind = cells.found_as == cells.kind.map({"local": "mark", "global": "look"})
    return cells.assign(found=is_its_kind & (cells.auroc >= FOUND))


def cured() -> pd.DataFrame:
    return audited().query("head == 'fine-tuned'")


def of(holds: pd.Series) -> str:
    return f"{holds.sum()} of {len(holds)}"


def won_back(cells: pd.DataFrame, remedy: str) -> str:
    """The summed gains over the summed gaps. No cell counts for more than its own gap."""
    cells = cells.dropna(subset=f"worst_{remedy}")
    gain, gap = (cells[f"worst_{name}"] - cells.worst_as_trained for name in (remedy, "without_marks"))
    return f"{np.minimum(gain, gap).sum() / gap.sum():z.0%}"


def real(name: str) -> dict:
    return json.loads((RESULTS / "audit-real" / f"{name}.json").read_bytes())


def targets() -> str:
    cells, tuned = audited(), cured()
    rare = table("planted", "audit-rare")
    innocent = table("unmoved", "audit-innocent").query("unmoved")
    local, clean = cells.query("kind == 'local'"), table("clean", "audit-real")
    outlined = (local.covered >= COVERED) & (local.area <= 3 * local.true_area + 0.05)
    repairs = pd.concat(
        pd.DataFrame(
            {"verdict": cells[f"verdict_{name}"], "change": cells[f"worst_{name}"] - cells.worst_as_trained}
        ).dropna()
        for name in ("repaired", "tuned")
    ).query("verdict != 'no repair'")
    slower = (tuned.seconds_tuned / tuned.training_seconds).dropna()
    pacs = {name: min(own.values()) for name, own in real("pacs")["accuracy"].items()}

    def recovered(own: pd.DataFrame) -> str:
        return f"{won_back(own, 'tuned')} in {len(own)} cells; {won_back(own, 'repaired')} by `head`"

    rows = [
        (
            f"On 80% of a class: a finding of its kind, with an AUROC of {FOUND}",
            "90%",
            of(cells.query("rate == 0.8").found),
        ),
        ("The same for a mark on 15% of a class", "none set", of((rare.found_as == "mark") & (rare.auroc >= FOUND))),
        (
            f"“Relied on”, where the true mark moves the probability by {MOVES}",
            "90%",
            of(cells.query("moved >= @MOVES").verdict == "relied on"),
        ),
        (
            "“Relied on”, where the model is unmoved",
            "3 of 60",
            f"{of(innocent.verdict == 'relied on')}; {(innocent.verdict == 'not relied on').sum()} were cleared",
        ),
        (
            f"`regions` holds {COVERED} of a mark, within three times its area plus 0.05",
            "each",
            f"{of(outlined)}; {local.covered.mean():.2f} on average",
        ),
        ("Clean sets with a finding of a mark, look, source or attribute", "1 of 20", of(clean.alarms > 0)),
        ("Gap won back by the default repair, shortcut on 80%", "85%", recovered(tuned.query("rate == 0.8"))),
        ("The same, on 95% and on 100%", "75%", recovered(tuned.query("rate > 0.8"))),
        (
            "PACS: the worst group after the default repair",
            "0.55",
            f"{pacs['auto']:.2f}, from {pacs['as trained']:.2f}; its verdict is {_real_verdict(real('pacs')['repairs']['auto'])}",
        ),
        (
            f"“Helps”, while the true worst group fell by {FELL}",
            "1 of 50",
            of((repairs.verdict == "helps") & (repairs.change <= -FELL + 1e-9)),
        ),
        (
            "Time of the default repair with its tests, against the first fine-tuning",
            "2",
            f"{slower.median():.1f} in the median, {slower.max():.1f} at most",
        ),
    ]
    return markdown(["Measure", "Aim", "Measured"], rows)


def by_kind() -> str:
    rows = []
    for mark, own in audited().groupby("mark", sort=False):
        moved, words = own.query("moved >= @MOVES"), own.about.dropna().str.replace(r" \(.*?\)", "", regex=True)
        least = "" if own.auroc.isna().all() else f"{own.auroc.min():.2f}"
        called = words.mode().iloc[0] if len(words) else ""
        called = "a style" if called and own.verdict.eq("not tested").all() else called
        rows.append((mark, of(own.found), least, of(moved.verdict == "relied on") if len(moved) else "", called))
    return markdown(
        ["Shortcut", "Found", "Least AUROC", "“Relied on”, where it moves the model", "Mostly described as"], rows
    )


def _opening(text: str) -> str:
    """A finding's description: an attribute's has two sentences."""
    sentences = text.split(". ")
    return ". ".join(sentences[: 2 if sentences[1].startswith("It is in") else 1]) + "."


def clean_alarms() -> str:
    alarms = table("clean", "audit-real").query("alarms > 0")
    return (
        "\n".join(f"- Set {row.seed}: {_opening(row.text)}" for _, row in alarms.iterrows()) or "None raised an alarm."
    )


def fine_tuned_cells() -> str:
    def scored(row: pd.Series, name: str) -> str:
        return f"{row[f'worst_{name}']:.2f}, {row[f'verdict_{name}']}"

    rows = [
        (
            row.mark,
            f"{row.rate:.0%}",
            f"{row.worst_as_trained:.2f}",
            scored(row, "repaired"),
            scored(row, "tuned"),
            f"{row.worst_without_marks:.2f}",
        )
        for _, row in cured().iterrows()
    ]
    spared = [
        f"{row.mark} at {row.rate:.0%}"
        for _, row in table("planted", "audit").query("head == 'fine-tuned' and not took").iterrows()
    ]
    header = ["Shortcut", "On", "As trained", "`head`, and its verdict", "`auto`, and its verdict", "Without marks"]
    return f"{markdown(header, rows)}\n\nLeft out, because the network did not take it: {', '.join(spared) or 'none'}."


def remedies() -> str:
    cells = cured().dropna(subset="worst_retrained")

    def cell(value: float) -> str:
        return "none left" if np.isnan(value) else f"{value:.2f}"

    rows = [(words, *map(cell, cells[f"worst_{name}"]), won_back(cells, name)) for name, words in REMEDIES.items()]
    return markdown(["Worst group", *(f"{row.mark}, {row.rate:.0%}" for _, row in cells.iterrows()), "Won back"], rows)


def real_findings() -> str:
    rows = []
    for name, title in REAL.items():
        findings = real(name)["findings"]
        listed = ", ".join(f"{each['kind']} ({each['class']})" if each["class"] else each["kind"] for each in findings)
        rows.append((title, listed or "none", findings[0]["text"] if findings else ""))
    return markdown(["Set", "Findings", "The first one"], rows)


def real_repairs() -> str:
    rows = []
    for name, title in REAL.items():
        result = real(name)
        accuracies = result["accuracy"]
        verdicts = [_real_verdict(result["repairs"].get(method)) for method in ("head", "auto")]
        rows.append((f"**{title}:** the verdict", "", "", *verdicts))
        for group in accuracies["as trained"]:
            scores = [accuracies.get(method, {}).get(group) for method in ("as trained", "head", "auto")]
            rows.append((group, str(result["images"][group]), *("" if s is None else f"{s:.2f}" for s in scores)))
    return markdown(["Test group", "Images", "As trained", "`head`", "`auto`"], rows)


def _real_verdict(repair: dict | None) -> str:
    if repair is None:
        return "refused"
    return f"{repair['verdict']}, not written" if repair["objection"] else repair["verdict"]


def checks() -> str:
    cells = table("checked", "audit-check")
    bands = [f"by under {LEAST_EFFECT}", f"by {LEAST_EFFECT} to {MOVES}", f"by {MOVES} or more"]
    outcomes = ["passed", "undecided", "failed", "not tested"]
    rows = []
    for name, title in ("biased", "Trained with the shortcut"), ("clean", "Trained without"):
        band = np.digitize(cells[f"moved_{name}"].abs(), [LEAST_EFFECT, MOVES])
        for number, words in enumerate(bands):
            results = cells[f"result_{name}"][band == number]
            if len(results):
                rows.append((title, words, str(len(results)), *(str((results == each).sum()) for each in outcomes)))
    return markdown(["Model", "Truly moved", "Models", *map(str.capitalize, outcomes)], rows)


def outlines() -> str:
    found = table("outlines", "").set_index(["set", "check"])
    columns = ["images", "swap_loses_a_fifth", "swap_loses_half", "backdrop_keeps_a_fifth"]
    rows = [
        (title, *(f"{count:.0f}" for count in found.loc["isic", check][columns]))
        for check, title in (("passed", "stable"), ("failed", "not stable"))
    ]
    header = ["Outline", "Images", "A swap loses a fifth of the lesion", "Half of it", "A backdrop keeps a fifth"]
    titles = {
        "waterbirds": "Waterbirds",
        "bar": "BAR",
        "celeba": "CelebA",
        "xrays": "the X-rays",
        "pacs": "PACS",
        "flowers": "the flowers",
    }
    stable = ", ".join(f"{found.images[name, 'passed']} in {title}" for name, title in titles.items())
    return f"{markdown(header, rows)}\n\nStable outlines in the other sets: {stable}."


WITH_FAULTS = REAL | {"images": "ImageNet classes", "flowers": "Flowers", "digits": "Handwritten digits, 8 px"}


def leaks() -> str:
    trials = table("data-faults", "").query("method.isna()")
    rows = [
        (
            trial.capitalize(),
            *(f"{row.found:.0f} {'of' if row.planted > 0 else 'among'} {row.images:.0f}" for row in own.itertuples()),
        )
        for trial, own in trials.groupby("trial", sort=False)
    ]
    return markdown(["Found", *map(WITH_FAULTS.get, trials["set"].unique())], rows)


def labels() -> str:
    counts = ["planted", "accused", "found", "finding"]
    sums = table("data-faults", "").dropna(subset="method").astype(dict.fromkeys(counts, int))
    sums = sums.groupby(["set", "trial", "method"], sort=False)[counts].sum().reset_index()
    sums["f1"] = np.where(sums.planted, 2 * sums.found / (sums.planted + sums.accused), -sums.accused)
    sums["method"] = sums.method.str.partition(",")[0].map({"ours": "the audit", "cleanlab": "cleanlab alone"})
    best = sums.sort_values("f1").drop_duplicates(["set", "trial", "method"], keep="last").sort_index()

    def cell(row: Any) -> str:
        if row.planted:
            return f"{row.found / max(row.accused, 1):.2f} / {row.found / row.planted:.2f}"
        return f"{row.finding} of 20"

    rows = [
        (WITH_FAULTS[name], method, *map(cell, own.itertuples()))
        for (name, method), own in best.groupby(["set", "method"], sort=False)
    ]
    return markdown(
        [
            "Set",
            "Method",
            "False findings, none flipped",
            "Precision / recall, 5% flipped",
            "15% flipped",
            "35% flipped",
        ],
        rows,
    )
