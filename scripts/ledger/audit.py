"""The audit's benchmark."""

import numpy as np
import pandas as pd

from trance_lib.experiments.audits import MARKS, REMEDIES

from .results import interval, table
from .tables import markdown

FOUND = 0.95  # held-out AUROC


def cells(rate: float = 0.8) -> pd.DataFrame:
    return table("planted", "audit").query("rate == @rate")


def won_back(took: pd.DataFrame, remedy: str = "repaired") -> str:
    """The summed gains over the summed gaps, with a bootstrap interval over the cells."""
    took = took.dropna(subset=f"worst_{remedy}")
    gain, gap = ((took[f"worst_{name}"] - took.worst_as_trained).to_numpy() for name in (remedy, "without_marks"))
    if len(took) < 3:
        return f"{gain.sum() / gap.sum():.0%}" if len(took) else ""
    draws = np.random.default_rng(0).integers(len(took), size=(4000, len(took)))
    low, high = 100 * np.quantile(gain[draws].sum(1) / gap[draws].sum(1), [0.025, 0.975])
    return f"{gain.sum() / gap.sum():z.0%} [{low:z.0f}, {high:z.0f}]"


def summary(name: str, own: pd.DataFrame) -> tuple[str, ...]:
    took = own[own.took]
    if not len(took):
        return name, f"0 of {len(own)}", "", "", "", ""
    found = f"{(took.auroc >= FOUND).sum()} of {len(took)} (least {took.auroc.min():.2f})"
    worst = " → ".join(f"{took[f'worst_{remedy}'].mean():.2f}" for remedy in ("as_trained", "repaired"))
    return (
        name,
        f"{len(took)} of {len(own)}",
        found,
        str((took.verdict == "relied on").sum()),
        f"{worst} ({took.worst_without_marks.mean():.2f})",
        won_back(took),
    )


def by_kind() -> str:
    rows = [summary(mark, cells().query("mark == @mark")) for mark in MARKS]
    rows += [summary(f"*head: {head}*", own) for head, own in cells().groupby("head", sort=False)]
    rows += [summary("**all, at 80%**", cells())]
    rows += [summary(f"all, at {rate:.0%}", cells(rate)) for rate in (0.5, 0.95, 1)]
    return markdown(
        ["Cells", "Took it", "Found", "“Relied on”", "Worst group, before → after (without marks)", "Won back"], rows
    )


def remedies() -> str:
    took = cells().query("took")
    rows = [
        (
            words,
            f"{interval(took[f'worst_{name}'].dropna()):.2f}",
            won_back(took, name),
            f"{interval(100 * (took[f'unmarked_{name}'] - took.unmarked_as_trained).dropna()):+.1f}",
        )
        for name, words in list(REMEDIES.items())[1:-1]
    ]
    return markdown(["Remedy", "Worst group", "Won back", "Change on unmarked images, points"], rows)


def left_out() -> str:
    spared, parts = cells().query("not took"), []
    for head, own in spared.groupby("head", sort=False):
        marks = [f"{mark} ({len(rows)})" for mark, rows in own.groupby("mark", sort=False)]
        parts.append(f"- {head}: {', '.join(marks)}")
    audited = spared.dropna(subset="auroc")
    found = ", ".join(
        f"{mark} {(own.auroc >= FOUND).sum()} of {len(own)}" for mark, own in audited.groupby("mark", sort=False)
    )
    return "\n".join(parts) + f"\n\nThose on `layer3` were audited all the same. Found: {found}."


def false_alarms() -> str:
    trials = table("unmoved", "audit-innocent")
    verdicts = trials.query("unmoved").verdict.value_counts()
    counts = ", ".join(
        f"“{name}” in {verdicts.get(name, 0)}" for name in ("relied on", "inconclusive", "not relied on", "not tested")
    )
    return f"Of {len(trials)} trials, the model was unmoved in {trials.unmoved.sum()}. There the verdict was {counts}."
