"""FACE's claims."""

from itertools import product

import numpy as np
import pandas as pd

from trance_lib.experiments.face_table import ROWS
from trance_lib.experiments.published import backbone, printed

from . import rules
from .claims import Claim, Test
from .results import FULL, MOBILENET, NETWORK_NAMES, RESNET34, Interval, full_scale, normal, over_classes, select, table
from .scale import CLASSES
from .tables import listed, markdown

SCORES = {"c_ins": "C-Ins", "c_del": "C-Del", "c_gini": "C-Gini"}
NETWORKS = (RESNET34, MOBILENET)
RIVALS = ("ICE", "CRAFT")
CONTROL = "mean plus noise"
PROTOCOLS = {"held out": "", "fitted": "authors_"}  # with the prefix of their columns
NEGLIGIBLE_GAIN = 0.005  # in a score from 0 to 1
DEMO_WEIGHT = 1e-5  # λ in the authors' demo
LARGER_WEIGHTS = (1e-2, 1, 100)  # as in data/profiles/full-scale.yaml
INDEX = ["method", "model", "class"]


def all_claims() -> list[Claim]:
    return [
        *map(lead_claim, SCORES),
        celeba_claim(),
        recovery_claim(),
        ablation_claim(),
        weight_claim(),
        taylor_claim(),
        Claim("FACE leads on COCO", "the slides' table", "It is [out of reach](#conditions)."),
        Claim(
            "The KL term bounds the change in prediction",
            "Pinsker's inequality",
            "It is a theorem, and holds for NMF too. Notebook 08 checks it.",
        ),
        Claim("Its optimisation converges", "the slides", "They do not state the conditions."),
        Claim("Its concepts look better", "the slides' pictures", "That needs a study with people."),
    ]


def full(dataset: str = "ImageNet") -> pd.DataFrame:
    """The full-scale study's rows, for each network and class on which all of the table's methods have run."""
    rows = full_scale("face", dataset=dataset)
    is_complete = rows.groupby(["model", "class"]).method.transform("size") == len(ROWS)
    return rows[is_complete].set_index(INDEX).sort_index()


def capped() -> pd.DataFrame:
    return table("face").set_index(INDEX).sort_index()


def _finished() -> list[tuple[str, str]]:
    return list(full().index.droplevel("method").unique())


def _named(cells: list[tuple[str, str]]) -> str:
    return listed(f"{name} on {NETWORK_NAMES[model]}" for model, name in cells)


def _not_run() -> str:
    missing = [cell for cell in product(NETWORKS, CLASSES) if cell not in _finished()]
    return _named(missing) if missing else ""


def headline_rows() -> tuple[str, pd.DataFrame]:
    """The capped study stands until every full-scale cell has run, because church alone would wrong CRAFT."""
    if _not_run():
        return "on five classes under the caps", capped()
    return "on church and springer at full scale", full()


def finished_cells() -> str:
    if not _finished():
        return "No network and class has run in full yet."
    return f"*Full* rows are of {_named(_finished())}. On church, their leads over CRAFT are too large, as the calibration shows."


def _printed(dataset: str, rows: pd.DataFrame) -> pd.DataFrame:
    """By method, as the mean over the networks of these rows."""
    slides = select(printed("face_table"), dataset=dataset)
    slides = slides[slides.backbone.isin(rows.index.unique("model").map(backbone))]
    return slides.groupby("method").mean(numeric_only=True)


def _lead_over_images(rows: pd.DataFrame, rival: str, column: str) -> Interval:
    """The interval is from each cell's standard error over its images. C-Gini is no mean over images, and has none."""
    differences = rows.loc["FACE", column] - rows.loc[rival, column]
    if f"{column}_error" not in rows:
        return normal(differences.mean())
    errors = rows.loc[["FACE", rival], f"{column}_error"].fillna(0)
    return normal(differences.mean(), np.sqrt(np.square(errors).sum()) / len(differences))


def _lead_over_classes(rival: str, column: str) -> Interval:
    return over_classes(capped().loc["FACE", column] - capped().loc[rival, column])


def _shown(difference: Interval, form: str = "+z.2f") -> str:
    if difference.high == difference.low:
        return f"{difference.value:{form}}"
    return f"{difference:{form}}"


def _lead_test(name: str, lead: Interval, printed_lead: float) -> Test:
    return Test(name, f"{_shown(lead)} *({printed_lead:+.2f})*", rules.on_lead(lead, printed_lead))


def lead_claim(score: str) -> Claim:
    tests = []
    if _finished():
        slides = _printed("ImageNet", full())[score]
        for rival, (protocol, prefix) in product(RIVALS, PROTOCOLS.items()):
            lead = _lead_over_images(full(), rival, prefix + score)
            tests.append(_lead_test(f"Full, over {rival}, {protocol}", lead, slides["FACE"] - slides[rival]))
    if _not_run():
        slides = _printed("ImageNet", capped())[score]
        for rival in RIVALS:
            tests.append(
                _lead_test(
                    f"Capped, over {rival}, held out", _lead_over_classes(rival, score), slides["FACE"] - slides[rival]
                )
            )
    study, rows = headline_rows()
    means = rows[score].groupby("method").mean()
    return Claim(
        f"FACE leads on {SCORES[score]}",
        "The slides' table, on ImageNet",
        f"It scores {means['FACE']:.2f}, ICE {means['ICE']:.2f}, CRAFT {means['CRAFT']:.2f} and a control {means[CONTROL]:.2f}, {study}.",
        tests,
        measure="Lead *(printed)*",
        not_run=_not_run(),
    )


def beside_the_slides(rows: pd.DataFrame, dataset: str) -> str:
    slides = select(printed("face_table"), dataset=dataset).set_index(["backbone", "method"])
    lines = []
    for model, method in product(rows.index.unique("model"), (*RIVALS, "FACE", CONTROL)):
        line = [f"{NETWORK_NAMES[model]}, {method}"]
        for score in SCORES:
            text = f"{rows.loc[(method, model), score].mean():.3f}"
            if method != CONTROL:
                text += f" *({slides[score][backbone(model), method]:.3f})*"
            line.append(text)
        lines.append(line)
    return markdown(["Ours *(printed)*", *SCORES.values()], lines)


def celeba_claim() -> Claim:
    title = "FACE leads on CelebA"
    source = "The slides' table"
    rows = full("CelebA")
    missing = [NETWORK_NAMES[model] for model in NETWORKS if model not in rows.index.unique("model")]
    not_run = f"the fine-tuning of {listed(missing)}" if missing else ""
    if rows.empty:
        return Claim(title, source, "No smaller study has CelebA.", not_run=not_run)
    slides = _printed("CelebA", rows)
    tests = []
    n_ahead = 0
    for (score, name), rival in product(SCORES.items(), RIVALS):
        lead = _lead_over_images(rows, rival, score)
        tests.append(_lead_test(f"{name} over {rival}", lead, slides[score]["FACE"] - slides[score][rival]))
        n_ahead += lead.low > 0
    accuracy = full_scale("accuracy", dataset="CelebA").groupby("model").true_positive_rate.mean()
    accuracies = listed(f"{value:.0%} for {NETWORK_NAMES[model]}" for model, value in accuracy.items())
    return Claim(
        title,
        source,
        f"Held out, it is ahead in {n_ahead} of {len(tests)} comparisons.",
        tests,
        measure="Lead *(printed)*",
        evidence=[
            f"The classes are black, blond and grey hair, and hats. After [fine-tuning](running.md#studies), the mean accuracy over them is {accuracies}. "
            "Each class has at most 80 images to fit on, with all patches, and 40 held out. The slides give no λ, so it is the demo's. "
            "With no concept at all a network still names one of four classes, whose C-Del is then near 0.",
            beside_the_slides(rows, "CelebA"),
            _sweep(full_scale("kl_sweep", dataset="CelebA"), "λ, CelebA"),
        ],
        not_run=not_run,
        is_capped=True,
    )


def recovery_claim() -> Claim:
    tests = []
    plotted = _named(_finished()) if _finished() else "the capped study, which lacks the authors' measure"
    evidence = [
        f"![Recovered accuracy by method](../results/{FULL}/recovered_accuracy.png)",
        f"The plot is of {plotted}. "
        "For this one score, the authors' demo takes FACE's codes to be dot products with its vectors, on the fitted images, and solves for its rivals' codes. "
        "Our measure solves for every method's codes, as the demo does for C-Ins and C-Del, and is on held-out images.",
    ]
    if _finished():
        columns = {"their measure": "authors_recovered_accuracy", "ours": "recovered_accuracy"}
        for rival, (measure, column) in product(RIVALS, columns.items()):
            lead = _lead_over_images(full(), rival, column)
            tests.append(Test(f"Full, over {rival}, {measure}", _shown(lead), rules.on_lead(lead)))
    if _not_run():
        for rival in RIVALS:
            lead = _lead_over_classes(rival, "recovered_accuracy")
            tests.append(Test(f"Capped, over {rival}, ours", _shown(lead), rules.on_lead(lead)))
    study, rows = headline_rows()
    means = rows.recovered_accuracy.groupby("method").mean()
    return Claim(
        "FACE recovers the accuracy that NMF loses",
        "The slides' plot of accuracy on rebuilt activations",
        f"Held out it recovers {means['FACE']:.0%}, ICE {means['ICE']:.0%} and CRAFT {means['CRAFT']:.0%}, {study}.",
        tests,
        measure="Lead",
        evidence=evidence,
        not_run=_not_run(),
    )


def _gain_test(name: str, gain: Interval) -> Test:
    """A gain whose whole interval is negligible counts as none."""
    is_negligible = rules.on_smallness([gain], NEGLIGIBLE_GAIN) == rules.YES
    return Test(name, _shown(gain, "+z.3f"), rules.NO if is_negligible else rules.on_lead(gain))


def bound_on_the_kl_term() -> float:
    """Its largest mean effect on any of the three scores in either study, rounded up to the next thousandth."""
    studies = [full(), capped()] if _finished() else [capped()]
    effects = [rows.loc["FACE", list(SCORES)] - rows.loc["FACE without KL", list(SCORES)] for rows in studies]
    largest = max(effect.mean().abs().max() for effect in effects)
    return np.floor(1000 * largest + 1) / 1000


def ablation_claim() -> Claim:
    tests = []
    for score, name in SCORES.items():
        if _finished():
            gain = (full().loc["FACE", score] - full().loc["FACE without KL", score]).mean()
            tests.append(_gain_test(f"Full, {name}", normal(gain)))
        if _not_run():
            tests.append(_gain_test(f"Capped, {name}", _lead_over_classes("FACE without KL", score)))
    variants = {"FACE": "λ = 10⁻⁵", "FACE without KL": "λ = 0", "FACE untrained": "untrained"}
    studies = {"Full": full(), "Capped": capped()} if _finished() else {"Capped": capped()}
    lines = []
    for (study, rows), (method, variant) in product(studies.items(), variants.items()):
        means = rows.loc[method].mean(numeric_only=True)
        lines.append((f"{study}, {variant}", f"{means.steps:.0f}", *(f"{means[score]:.3f}" for score in SCORES)))
    return Claim(
        "FACE leads because of its KL term",
        "The slides' motive",
        f"At the demo's weight, the term moves every score by less than {bound_on_the_kl_term():.3f}.",
        tests,
        measure="λ = 10⁻⁵ over λ = 0",
        evidence=[
            "The slides give no λ, and the authors' demo has 10⁻⁵. Each fit runs to their stopping rule.",
            markdown(["Held out", "Steps", *SCORES.values()], lines),
        ],
        not_run=_not_run(),
    )


def _sweep(rows: pd.DataFrame, title: str) -> str:
    lines = []
    for weight, means in rows.groupby("kl_weight").mean(numeric_only=True).iterrows():
        lines.append(
            (f"{weight:g}", f"{means.steps:.0f}", f"{means.kl:.2f}", *(f"{means[score]:.2f}" for score in SCORES))
        )
    return markdown([title, "Steps", "KL", *SCORES.values()], lines)


def _full_sweep() -> pd.DataFrame:
    """On church with ResNet-34. The two smallest weights are rows of FACE's table."""
    demo = full_scale("face", dataset="ImageNet", model=RESNET34, **{"class": "church"})
    smallest = demo.assign(kl_weight=demo.method.map({"FACE without KL": 0, "FACE": DEMO_WEIGHT}))
    larger = full_scale("kl_sweep", dataset="ImageNet")
    parts = [smallest.dropna(subset="kl_weight"), larger] if len(larger) else [smallest.dropna(subset="kl_weight")]
    return pd.concat(parts)


def weight_claim() -> Claim:
    """Each test is of λ = 1 against λ = 0."""
    measures = {"kl": "less KL", **SCORES}
    signs = dict.fromkeys(SCORES, 1) | {"kl": -1}
    sweep = _full_sweep()
    missing = [f"{weight:g}" for weight in LARGER_WEIGHTS if weight not in set(sweep.kl_weight)]
    by_weight = table("kl_sweep").set_index(["kl_weight", "model", "class"])[list(measures)]
    changes = by_weight.loc[1] - by_weight.loc[0]
    condition = "in 300 steps"
    if {0, 1} <= set(sweep.kl_weight):
        rows = sweep.set_index("kl_weight")
        changes = rows.loc[[1], list(measures)] - rows.loc[0, list(measures)].astype(float)
        condition = "on church"
        tests = []
        for column, name in measures.items():
            error = np.hypot(*rows.loc[[0, 1], f"{column}_error"]) if f"{column}_error" in rows else 0
            tests.append(_gain_test(f"Full, {name}", normal(signs[column] * changes[column].item(), error)))
    else:
        tests = [
            _gain_test(f"Capped, {name}", over_classes(signs[column] * changes[column]))
            for column, name in measures.items()
        ]
    evidence = [
        "The scores are held out. The capped fits take 300 steps each, and the full ones run to the authors' stopping rule.",
        _sweep(table("kl_sweep"), "λ, capped"),
    ]
    if len(sweep):
        evidence.append(_sweep(sweep, "λ, full"))
    return Claim(
        "More weight on the KL term helps",
        "The slides' motive",
        f"λ = 1 changes the held-out KL by {changes.kl.mean():+.2f} and C-Del by {changes.c_del.mean():+.2f}, {condition}.",
        tests,
        measure="λ = 1 over λ = 0",
        evidence=evidence,
        not_run=f"λ = {listed(missing)}, to the stopping rule" if missing else "",
    )


def taylor_claim() -> Claim:
    of_nmf, at_random, along_gradient = table("face_taylor", "quick")["real change"]
    ratio = along_gradient / of_nmf
    return Claim(
        "A small error can move the prediction",
        "The slides' Taylor expansion",
        f"Along the gradient it moves the logit {ratio:.0f} times as far as NMF's error does.",
        [Test("Daisies, a1 weights (notebook 08)", f"{ratio:.0f}", rules.YES if ratio > 2 else rules.NO)],
        measure="Ratio",
        evidence=[
            f"NMF's error moves the logit by {of_nmf:.2f}. An error as long moves it by {along_gradient:.0f} along the gradient, and by {at_random:.2f} in a random direction."
        ],
        is_capped=True,
    )
