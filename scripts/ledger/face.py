"""FACE's claims."""

from itertools import product

import numpy as np
import pandas as pd

from trance_lib.experiments.published import backbone, printed

from . import rules
from .claims import Claim, Test
from .results import FULL, NETWORK_NAMES, Interval, full_scale, normal, select, table
from .scale import CLASSES
from .tables import listed, markdown

SCORES = {"c_ins": "C-Ins", "c_del": "C-Del", "c_gini": "C-Gini"}
RIVALS = ("ICE", "CRAFT")
SPRINGER = "English springer"  # our CRAFT misses the demo on church, so the findings quote this class
CONTROL = "mean plus noise"
PROTOCOLS = {"held out": "", "fitted": "authors_"}  # with the prefix of their columns
NEGLIGIBLE_GAIN = 0.005  # in a score from 0 to 1
DEMO_WEIGHT = 1e-5  # λ in the authors' demo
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
    return full_scale("face", dataset=dataset).set_index(INDEX).sort_index()


def capped() -> pd.DataFrame:
    return table("face").set_index(INDEX).sort_index()


def of_class(name: str) -> pd.DataFrame:
    return full().xs(name, level="class", drop_level=False)


def _printed(dataset: str, rows: pd.DataFrame) -> pd.DataFrame:
    """By method, as the mean over the networks of these rows."""
    slides = select(printed("face_table"), dataset=dataset)
    slides = slides[slides.backbone.isin(rows.index.unique("model").map(backbone))]
    return slides.groupby("method").mean(numeric_only=True)


def _difference(first: pd.DataFrame, second: pd.DataFrame, column: str) -> Interval:
    """Its interval is from each cell's standard error over its images. KL and C-Gini have none."""
    differences = first[column] - second[column]
    if f"{column}_error" not in first:
        return normal(differences.mean())
    errors = pd.concat([first, second])[f"{column}_error"].fillna(0)
    return normal(differences.mean(), np.sqrt(np.square(errors).sum()) / len(differences))


def _lead_over_images(rows: pd.DataFrame, rival: str, column: str) -> Interval:
    return _difference(rows.loc["FACE"], rows.loc[rival], column)


def _shown(difference: Interval, form: str = "+z.2f") -> str:
    if difference.high == difference.low:
        return f"{difference.value:{form}}"
    return f"{difference:{form}}"


def _lead_test(name: str, lead: Interval, printed_lead: float) -> Test:
    form = "+z.2f" if abs(lead.value) >= 0.01 else "+z.3f"
    return Test(name, f"{_shown(lead, form)} *({printed_lead:+.2f})*", rules.on_lead(lead, printed_lead))


def lead_claim(score: str) -> Claim:
    """Each class has its own tests, so that CRAFT's low scores on church cannot carry a verdict."""
    slides = _printed("ImageNet", full())[score]
    tests = []
    for rival, name, (protocol, prefix) in product(RIVALS, CLASSES, PROTOCOLS.items()):
        lead = _lead_over_images(of_class(name), rival, prefix + score)
        tests.append(_lead_test(f"Over {rival}, {name}, {protocol}", lead, slides["FACE"] - slides[rival]))
    means = of_class(SPRINGER)[score].groupby("method").mean()
    return Claim(
        f"FACE leads on {SCORES[score]}",
        "The slides' table, on ImageNet",
        f"On springer it scores {means['FACE']:.2f}, ICE {means['ICE']:.2f}, CRAFT {means['CRAFT']:.2f} and a control {means[CONTROL]:.2f}.",
        tests,
        measure="Lead *(printed)*",
    )


def by_class() -> str:
    springer = of_class(SPRINGER).loc[["FACE", *RIVALS]]
    misses = (springer[list(SCORES)].groupby("method").mean() - _printed("ImageNet", springer)[list(SCORES)]).abs()
    remark = (
        f"Over both networks, the nine scores on springer miss the printed ones by {misses.mean(axis=None):.2f} on average, and by {misses.max(axis=None):.2f} at most. "
        "On church CRAFT scores far lower, [in the authors' demo too](#calibration), and lower still here."
    )
    tables = [beside_the_slides(of_class(name), "ImageNet", name.capitalize()) for name in CLASSES]
    return "\n\n".join([*tables, remark])


def beside_the_slides(rows: pd.DataFrame, dataset: str, title: str) -> str:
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
    return markdown([f"{title}: ours *(printed)*", *SCORES.values()], lines)


def celeba_claim() -> Claim:
    rows = full("CelebA")
    tests = []
    for model, rival, (score, name) in product(rows.index.unique("model"), RIVALS, SCORES.items()):
        of_network = rows.xs(model, level="model", drop_level=False)
        slides = _printed("CelebA", of_network)[score]
        lead = _lead_over_images(of_network, rival, score)
        tests.append(_lead_test(f"{NETWORK_NAMES[model]}, {name} over {rival}", lead, slides["FACE"] - slides[rival]))
    n_ahead = sum(test.verdict in (rules.YES, rules.NEAR) for test in tests)
    accuracy = full_scale("accuracy", dataset="CelebA").groupby("model").true_positive_rate.mean()
    accuracies = listed(f"{value:.0%} for {NETWORK_NAMES[model]}" for model, value in accuracy.items())
    craft = rows.loc["CRAFT", "c_ins"]
    return Claim(
        "FACE leads on CelebA",
        "The slides' table",
        f"Held out, it is ahead in {n_ahead} of {len(tests)} comparisons.",
        tests,
        measure="Lead *(printed)*",
        evidence=[
            f"The classes are black, blond and grey hair, and hats. After [fine-tuning](running.md#studies), the mean accuracy over them is {accuracies}. "
            "Each class has at most 80 images to fit on, with all patches, and 40 held out. "
            "The slides give no λ, so it is the demo's; [a larger one](#more-weight-on-the-kl-term-helps) raises C-Del and lowers C-Gini. "
            f"CRAFT's C-Ins runs from {craft.min():.2f} to {craft.max():.2f} over the classes and networks, so its means hang on single classes.",
            beside_the_slides(rows, "CelebA", "CelebA"),
        ],
        is_capped=True,
    )


def recovery_claim() -> Claim:
    columns = {"their measure": "authors_recovered_accuracy", "ours": "recovered_accuracy"}
    tests = []
    for rival, name, (measure, column) in product(RIVALS, CLASSES, columns.items()):
        lead = _lead_over_images(of_class(name), rival, column)
        tests.append(Test(f"Over {rival}, {name}, {measure}", _shown(lead), rules.on_lead(lead)))
    means = of_class(SPRINGER).recovered_accuracy.groupby("method").mean()
    return Claim(
        "FACE recovers the accuracy that NMF loses",
        "The slides' plot of accuracy on rebuilt activations",
        f"On springer it recovers {means['FACE']:.0%}, ICE {means['ICE']:.0%} and CRAFT {means['CRAFT']:.0%}.",
        tests,
        measure="Lead",
        evidence=[
            f"![Recovered accuracy by method](../results/{FULL}/recovered_accuracy.png)",
            "Each bar is the share of images that keep their class once their activations are rebuilt, as a mean over both networks. "
            "For this one score, the authors' demo takes FACE's codes to be dot products with its vectors, on the fitted images, and solves for its rivals' codes. "
            "Our measure solves for every method's codes, as the demo does for C-Ins and C-Del, and is on held-out images.",
        ],
    )


def _gain_test(name: str, gain: Interval) -> Test:
    """A gain whose whole interval is negligible counts as none."""
    is_negligible = rules.on_smallness([gain], NEGLIGIBLE_GAIN) == rules.YES
    return Test(name, _shown(gain, "+z.3f"), rules.NO if is_negligible else rules.on_lead(gain))


def _gains_of_the_kl_term() -> pd.Series:
    return (full().loc["FACE", list(SCORES)] - full().loc["FACE without KL", list(SCORES)]).mean()


def bound_on_the_kl_term() -> float:
    """Its largest mean effect on any of the three scores, rounded up to the next thousandth."""
    return np.floor(1000 * _gains_of_the_kl_term().abs().max() + 1) / 1000


def ablation_claim() -> Claim:
    tests = [_gain_test(SCORES[score], normal(gain)) for score, gain in _gains_of_the_kl_term().items()]
    variants = {"FACE": "λ = 10⁻⁵", "FACE without KL": "λ = 0", "FACE untrained": "untrained"}
    lines = []
    for method, variant in variants.items():
        means = full().loc[method].mean(numeric_only=True)
        lines.append((variant, f"{means.steps:.0f}", *(f"{means[score]:.3f}" for score in SCORES)))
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
    )


def _sweep(rows: pd.DataFrame, title: str) -> str:
    lines = []
    for weight, means in rows.groupby("kl_weight").mean(numeric_only=True).iterrows():
        lines.append(
            (f"{weight:g}", f"{means.steps:.0f}", f"{means.kl:.2f}", *(f"{means[score]:.2f}" for score in SCORES))
        )
    return markdown([title, "Steps", "KL", *SCORES.values()], lines)


def _full_sweep(dataset: str) -> pd.DataFrame:
    """By weight, network and class. The two smallest weights are rows of FACE's table."""
    larger = full_scale("kl_sweep", dataset=dataset)
    smallest = full_scale("face", dataset=dataset).merge(larger[["model", "class"]].drop_duplicates())
    smallest["kl_weight"] = smallest.method.map({"FACE without KL": 0, "FACE": DEMO_WEIGHT})
    return (
        pd.concat([smallest.dropna(subset="kl_weight"), larger]).set_index(["kl_weight", "model", "class"]).sort_index()
    )


def weight_claim() -> Claim:
    tests = []
    c_del_gains = []
    for dataset, title, weight in (("ImageNet", "Church, λ = 1", 1), ("CelebA", "CelebA, λ = 10⁵", 1e5)):
        sweep = _full_sweep(dataset)
        tests.append(_gain_test(f"{title}, less KL", _difference(sweep.loc[0], sweep.loc[weight], "kl")))
        gains = {score: _difference(sweep.loc[weight], sweep.loc[0], score) for score in SCORES}
        tests += [_gain_test(f"{title}, {SCORES[score]}", gain) for score, gain in gains.items()]
        c_del_gains.append(gains["c_del"].value)
    on_church, on_celeba = c_del_gains
    return Claim(
        "More weight on the KL term helps",
        "The slides' motive",
        f"It changes C-Del by {on_church:+.2f} on church, and by {on_celeba:+.2f} on CelebA.",
        tests,
        measure="Gain over λ = 0",
        evidence=[
            "The scores are held out, and each fit runs to the authors' stopping rule. Church is on ResNet-34, and CelebA is the mean over its four classes and both networks.",
            _sweep(_full_sweep("ImageNet"), "λ, church"),
            _sweep(_full_sweep("CelebA"), "λ, CelebA"),
            "The capped study has five classes of ImageNet and both networks, but stops each fit after 300 steps:",
            _sweep(table("kl_sweep"), "λ, capped"),
        ],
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
