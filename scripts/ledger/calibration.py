"""Our FACE, CRAFT and ICE against the stored outputs of the authors' demo."""

import pandas as pd

from .face import SCORES, capped
from .results import FULL, RESNET34, full_scale, select, table
from .tables import listed, markdown

# Not ours: the stored outputs of the authors' three church notebooks, github.com/dipkamal/FACE at a9539e8.
DEMO = pd.DataFrame.from_dict(
    {"ICE": [0.886, 0.587, 0.521], "CRAFT": [0.677, 0.526, 0.786], "FACE": [0.970, 0.899, 0.951]},
    orient="index",
    columns=list(SCORES),
)
MAX_DIFFERENCE = 0.05  # from the demo's output, for a score to count as calibrated


def _steps(method: str) -> dict[str, pd.Series]:
    """The scores after each change that leads from our capped protocol to the demo's."""
    steps = {f"**{method}**, capped, held out": capped().loc[(method, RESNET34, "church"), list(SCORES)]}
    cell = full_scale("face", dataset="ImageNet", model=RESNET34, method=method, **{"class": "church"}).iloc[0]
    steps[f"on {cell.fitted_on:.0f} images, held out"] = cell[list(SCORES)]
    steps["scored on the fitted images"] = cell[[f"fitted_{score}" for score in SCORES]]
    if method == "ICE":
        demo = select(table("ice_demo", FULL), images="all", ranking="slope").iloc[0]
        steps[f"uncropped ({demo.fitted_on} images), with their NMF and ranking"] = demo[list(SCORES)]
    else:
        steps["with their Sobol estimate"] = cell[[f"authors_{score}" for score in SCORES]]
    return steps


def against_the_demo() -> str:
    lines = []
    outcomes = []
    for method, theirs in DEMO.iterrows():
        steps = _steps(method)
        lines += [(step, *(f"{value:.3f}" for value in values)) for step, values in steps.items()]
        lines.append(("*the authors' output*", *(f"*{value:.3f}*" for value in theirs)))
        *_, last = steps.values()
        outcomes.append(_outcome(method, last.to_numpy(float) - theirs))
    return markdown(["Church on ResNet-34", *SCORES.values()], lines) + "\n\n" + " ".join(outcomes)


def _outcome(method: str, differences: pd.Series) -> str:
    misses = differences[differences.abs() > MAX_DIFFERENCE]
    if misses.empty:
        return f"{method} comes within {MAX_DIFFERENCE} on all three scores."
    missed = listed(f"{SCORES[score]} by {difference:+.2f}" for score, difference in misses.items())
    return f"{method} misses {missed}."


def ice_gap() -> str:
    runs = table("ice_demo", FULL)

    def c_ins_range(ranking: str) -> str:
        values = select(runs, ranking=ranking).c_ins
        return f"{values.min():.2f} to {values.max():.2f}"

    return (
        "**ICE's gap is within the scatter of the demo's ranking.** The slides rank by Sobol indices, and so do our tables. "
        "But the demo ranks ICE's concepts by the logit's absolute slope along each vector, and NMF leaves a vector's length arbitrary. "
        f"Over three fits, on all our churches and on each half, that ranking gives a C-Ins of {c_ins_range('slope')}. The authors' is {DEMO.c_ins['ICE']:.2f}. "
        f"Sobol indices of the same concepts give {c_ins_range('Sobol')}."
    )


def craft_gap() -> str:
    runs = table("craft_xai", FULL)
    rows = []
    for run in select(runs, shift=0).itertuples():
        title = "Our code" if run.code == "ours" else run.code
        rows.append(
            (
                f"{title}, {run.images}",
                f"{run.c_ins:.2f}",
                f"{run.c_del:.2f}",
                f"{run.church:.0%}",
                f"{run.monastery:.0%}",
            )
        )
    theirs = select(runs, code="Craft-xai", images="cropped").set_index("shift")
    plain = theirs.loc[0]
    return (
        f"**CRAFT's gap does not come from our code.** The authors use Craft-xai, which scores as low on our images. Each row is fitted on {plain.fitted_on} churches, "
        "and scored on those of 200 that the network gets right. The last two columns are what the rebuilt images are called.\n\n"
        + markdown(["CRAFT", "C-Ins", "C-Del", "Church", "Monastery"], rows)
        + "\n\nThe code, the weights and the protocol are then the same, which leaves the images and their number. "
        f"The scores hang on a near tie with the monastery: adding 1 to the church's rebuilt logit, whose true value averages {plain.logit:.0f}, "
        f"takes the share of churches from {plain.church:.0%} to {theirs.church[1]:.0%}."
    )


def changed_images() -> str:
    as_they_are = full_scale("face", dataset="ImageNet", model=RESNET34, **{"class": "church"})
    runs = pd.concat([as_they_are.assign(change="as they are"), table("changed_images", FULL)])
    rows = []
    scores = {}
    for method in ("CRAFT", "FACE"):
        by_change = select(runs, method=method).set_index("change")
        scores[method] = by_change[[f"authors_{score}" for score in SCORES]].set_axis(list(SCORES), axis=1)
        for change, values in scores[method].iterrows():
            rows.append((f"{method}, {change}", *(f"{value:.3f}" for value in values)))
        rows.append(("*the authors' output*", *(f"*{value:.3f}*" for value in DEMO.loc[method])))
    is_calibrated = ((scores["FACE"] - DEMO.loc["FACE"]).abs() <= MAX_DIFFERENCE).all(axis=1)
    craft = scores["CRAFT"]
    remaining = DEMO.loc["CRAFT"] - craft.max()
    lead = DEMO.loc["FACE"] - DEMO.loc["CRAFT"]
    return (
        f"**Small changes to the images move these scores by more than {MAX_DIFFERENCE}.** Our churches were squeezed to 224 px and compressed again, and the usual preprocessing crops them further. "
        "Here the demo's protocol runs on all of them, after each of four changes. The top of `scripts/ledger/changed_images.py` says how to run it.\n\n"
        + markdown(["Church on ResNet-34", *SCORES.values()], rows)
        + f"\n\nFACE comes within {MAX_DIFFERENCE} on all three scores under {is_calibrated.sum()} of the 4 changes, so its miss is within this scatter. "
        f"CRAFT's C-Del runs from {craft.c_del.min():.2f} to {craft.c_del.max():.2f}, but at its best it still misses C-Ins by {remaining.c_ins:.2f} and C-Del by {remaining.c_del:.2f}. "
        "So the images are the likely cause of its gap, and only the authors' own 888 could show it. "
        f"Our figures for church overstate FACE's lead over CRAFT, which in their outputs is {lead.c_ins:.2f} in C-Ins and {lead.c_del:.2f} in C-Del."
    )
