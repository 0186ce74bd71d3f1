"""Write the tables of docs/reproduction.md and the README's findings from results/. Run by `make ledger`.

Every figure comes from a result file and every verdict from a rule on those figures.
"""

import json
import re
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from trance_lib.attribution import METHODS as ATTRIBUTIONS
from trance_lib.experiments.concepts import NAMES
from trance_lib.metrics import faith, relations
from trance_lib.published import printed

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "results" / "five-classes"
R18, R50 = "resnet18.a1_in1k", "resnet50.a1_in1k"
NETWORKS = {R50: "ResNet-50", R18: "ResNet-18"}
CONCEPT_METHODS = {"trance": "TraNCE", "ice-nmf": "NMF", "ice-pca": "PCA", "craft": "CRAFT", "ace": "ACE"}
MARGINAL = 5  # points: what the paper's Section VI-A calls a marginal change
YES, NO, UNTESTABLE = "**reproduced**", "**not reproduced**", "not testable here"


@dataclass(frozen=True)
class Estimate:
    """A figure in points with its bootstrap samples, which pair up when estimates are subtracted."""

    value: float
    samples: np.ndarray

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.samples - other.samples)

    @property
    def low(self) -> float:
        return float(np.quantile(self.samples, 0.025))

    @property
    def high(self) -> float:
        return float(np.quantile(self.samples, 0.975))

    def __format__(self, sign: str) -> str:
        return f"{self.value:{sign}.1f} [{self.low:{sign}.1f}, {self.high:{sign}.1f}]"


@dataclass(frozen=True)
class Claim:
    claim: str
    printed: str
    ours: str
    control: str
    verdict: str


@cache
def table(name: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / f"{name}.csv")


@cache
def estimate(experiment: str, model: str, variant: str, score: str = "faith", images: int | None = None) -> Estimate:
    """The mean over classes and seeds, resampling the held-out images within each class."""
    rows = table("predictions").query("experiment == @experiment and model == @model and variant == @variant")
    values, samples, function = [], [], getattr(faith, score)
    for _, group in rows.groupby("class"):
        reference, predicted = (
            np.array(list(map(json.loads, group[c])))[:, :images] for c in ("reference", "predicted")
        )
        values.append(function(reference, predicted).mean())
        samples.append(faith.resampled(function, reference[0], predicted))
    return Estimate(100 * np.mean(values), 100 * np.mean(samples, axis=0))


def over_classes(values: pd.Series, digits: int = 3, sign: str = "") -> tuple[float, str]:
    """The lower end of Student's 95% interval over the classes, and the interval as text."""
    values = values.groupby("class").mean()
    reach, form = stats.t.ppf(0.975, len(values) - 1) * values.sem(), f"{sign}.{digits}f"
    return (
        values.mean() - reach,
        f"{values.mean():{form}} [{values.mean() - reach:{form}}, {values.mean() + reach:{form}}]",
    )


def per_network(values: dict[str, object], form: str = "") -> str:
    return "; ".join(f"{NETWORKS[model]} {value:{form}}" for model, value in values.items())


def verdict_on_leads(leads: dict[str, Estimate]) -> str:
    if all(lead.low > 0 for lead in leads.values()):
        return YES
    words = {
        model: "ahead" if lead.low > 0 else "behind" if lead.high < 0 else "level" for model, lead in leads.items()
    }
    return f"{NO}: " + ", ".join(f"{word} on {NETWORKS[model]}" for model, word in words.items())


def comparison_claims() -> list[Claim]:
    paper = printed("trance_table2").pivot(index="class", columns="method", values="faith")
    own = {model: estimate("concepts", model, "trance") for model in NETWORKS}
    constant = per_network({model: estimate("concepts", model, "constant mean").value for model in NETWORKS}, ".1f")
    claims = [
        Claim(
            "TraNCE's Faith is about 99 (Table II)",
            f"{paper['trance'].mean():.1f}",
            per_network(own),
            f"constant mean: {constant}",
            YES if own[R50].high > paper["trance"].min() else f"{NO} with our weights and held-out images",
        )
    ]
    for method, name in list(CONCEPT_METHODS.items())[1:]:
        leads = {model: own[model] - estimate("concepts", model, method) for model in NETWORKS}
        claim = f"The VAE beats {'the linear reducer ' * method.startswith('ice')}{name} in Faith"
        lead = f"{(paper['trance'] - paper[method]).mean():+.1f}"
        claims.append(
            Claim(claim, lead, per_network(leads, "+"), "paired, on the same images", verdict_on_leads(leads))
        )

    leads, best = {}, {}
    for model in NETWORKS:
        best[model] = max(ATTRIBUTIONS, key=lambda name, model=model: estimate("attribution", model, name).value)
        leads[model] = estimate("concepts", model, "trance", images=20) - estimate("attribution", model, best[model])
    random_map = per_network({model: estimate("attribution", model, "random map").value for model in NETWORKS}, ".1f")
    claims.append(
        Claim(
            "TraNCE beats every attribution method in Faith",
            f"{paper['trance'].mean() - paper[list(ATTRIBUTIONS)].mean().max():+.1f} over the best",
            "; ".join(f"{NETWORKS[model]} {leads[model]:+} over {best[model]}" for model in NETWORKS),
            f"random map: {random_map}",
            verdict_on_leads(leads) + ", under our reading of how a map predicts",
        )
    )
    gaps = {
        m: estimate("concepts", m, "trance", "coherence") - estimate("concepts", m, "trance", "fidelity")
        for m in NETWORKS
    }
    rows, paper_rows = (
        table("concepts").query("method == 'trance'"),
        printed("trance_table2").query("method == 'trance'"),
    )
    claims.append(
        Claim(
            "Coherence exceeds Fidelity (Fig. 7)",
            f"{(paper_rows.coherence - paper_rows.fidelity).mean():+.1f}, in every class",
            f"{per_network(gaps, '+')}; in {(rows.coherence > rows.fidelity).sum()} of {len(rows)} fits' means",
            f"Coherence of noise: {100 * rows.coherence_chance.min():.0f} to {100 * rows.coherence_chance.max():.0f}",
            verdict_on_leads(gaps),
        )
    )
    return claims


def class_and_cost_claims() -> list[Claim]:
    concepts = table("concepts").set_index(["method", "model", "class"])
    trance, nmf = concepts.loc["trance"], concepts.loc["ice-nmf"]
    rates = table("accuracy").set_index(["model", "class"]).true_positive_rate

    def correlation(scores: pd.DataFrame) -> tuple[float, float]:
        """Spearman's, of the classes' means over both networks, with an exact p-value."""
        x, y = (stats.rankdata(values.groupby("class").mean()) for values in (rates, scores.faith))
        test = stats.permutation_test([x], lambda x: stats.pearsonr(x, y)[0], permutation_type="pairings")
        return test.statistic, test.pvalue

    (rho, p_value), (constant_rho, _) = correlation(trance), correlation(concepts.loc["constant mean"])
    shared = ", but the constant mean follows it too" if constant_rho > rho / 2 else ""
    forward = concepts.forward_seconds.groupby("model").median()
    ratio = trance.predict_seconds.add(forward, level="model") / nmf.predict_seconds.add(forward, level="model")
    explaining = (trance.explain_seconds / nmf.explain_seconds).groupby("model").median()
    fitting = (trance.fit_seconds / nmf.fit_seconds).groupby("model").median()
    paper = printed("trance_table4").contrasting
    _, contrasting = over_classes(trance.contrasting, 1)
    chance = relations.contrasting_by_chance(32)
    literal = pd.read_csv(ROOT / "results" / "quick" / "vae_scaling.csv").set_index("method")
    shown = {
        name: f"{100 * row.fidelity:.0f} [{100 * row.fidelity_low:.0f}, {100 * row.fidelity_high:.0f}]"
        for name, row in literal.iterrows()
    }
    return [
        Claim(
            "Faithfulness follows the class's true-positive rate (Section V-D)",
            "no figure",
            f"rank correlation {rho:+.2f} over five classes, p = {p_value:.2f}; rates {rates.min():.2f} to {rates.max():.2f}",
            f"constant mean: {constant_rho:+.2f}",
            (YES + shared if rho > 0 else NO) if p_value < 0.05 else f"{UNTESTABLE}: five classes cannot tell",
        ),
        Claim(
            "The VAE's cost does not show at inference (Section VI-C)",
            "no figure",
            f"a prediction takes {over_classes(ratio, 2)[1]} times NMF's time, forward pass included",
            f"times NMF's, to explain an image: {per_network(explaining.to_dict(), '.1f')}; to fit: {per_network(fitting.to_dict(), '.0f')}",
            f"{YES} for a prediction (within a tenth); contributions cost more" if ratio.mean() < 1.1 else NO,
        ),
        Claim(
            "About 20 of 32 concepts are contrasting (Table IV)",
            f"{paper.min()} to {paper.max()}, mean {paper.mean():.1f}",
            contrasting,
            f"normal noise: {chance:.1f}",
            (YES if paper.min() <= trance.contrasting.mean() <= paper.max() else NO)
            + ("; noise gives the printed count" if paper.min() <= chance <= paper.max() else ""),
        ),
        Claim(
            "The VAE trains with the stated recipe (Section V-A, Fig. 5)",
            "losses converge",
            f"Fidelity {shown['as printed']} read literally, {shown['as printed, but our scaling']} with our scaling (notebook 02)",
            f"constant mean: {shown['constant mean']}",
            YES
            if literal.fidelity_low["as printed"] > literal.fidelity["constant mean"]
            else f"{NO}: it collapses; the paper leaves the loss's weights open",
        ),
    ]


def layer_and_distortion_claims() -> list[Claim]:
    def at(layer: int, count: int = 32) -> Estimate:
        return estimate("layers", R18, f"layer{layer} {count}")

    more = at(4) - at(4, 8)
    claims = [
        Claim(
            "Deeper layers are more faithful (Fig. 8)",
            "a plot",
            "; ".join(f"layer{n} {at(n)}" for n in (4, 3, 2, 1)),
            "constant mean: " + ", ".join(f"{at(n, 0).value:.1f}" for n in (4, 3, 2, 1)),
            NO
            if not all((at(4) - at(n)).low > 0 for n in (3, 2, 1))
            else YES
            if at(3).value > at(2).value > at(1).value
            else f"{YES} for the last layer; the earlier ones are not in order",
        ),
        Claim(
            "The number of concepts matters little (Fig. 8)",
            "a plot",
            f"32 against 8 concepts: {more:+}",
            f"8 against the constant mean: {at(4, 8) - at(4, 0):+}",
            YES
            if more.high < MARGINAL
            else f"{NO}: over {MARGINAL} points"
            if more.low > MARGINAL
            else f"{NO}: the gain may be over {MARGINAL} points",
        ),
    ]
    accuracy = table("distortions").groupby(["kind", "level"]).accuracy.mean()
    texts = {
        "noise": ("Noise hurts (Fig. 9)", "Faith falls"),
        "warp": ("Warping hurts (Fig. 10)", f"by under {MARGINAL} points"),
        "rotation": ("Rotation does not hurt (Fig. 11)", "Faith and accuracy are stable"),
    }
    for kind, (claim, said) in texts.items():
        levels = accuracy[kind].index
        changes = [
            estimate("distortions", R18, f"{kind} {n:g}") - estimate("distortions", R18, "none 0") for n in levels
        ]
        harmless = all(change.low > -MARGINAL for change in changes)
        reproduced = harmless if kind == "rotation" else changes[-1].high < 0
        trend = "falls" if changes[-1].high < 0 else "rises" if changes[-1].low > 0 else "shows no clear change"
        verdict = YES if reproduced else f"{NO}: Faith {trend} at the strongest level"
        ours = "; ".join(f"{n:g}: {change:+}" for n, change in zip(levels, changes))
        control = f"accuracy {accuracy['none', 0]:.2f} clean, then " + ", ".join(f"{a:.2f}" for a in accuracy[kind])
        claims.append(Claim(claim, said, ours, control, verdict))
    return claims


UNTESTED = [
    Claim(
        "The networks' accuracy (Table I)",
        "76.8 to 80.2",
        "not measured",
        "torchvision states 69.8 for ResNet-18",
        f"{UNTESTABLE}: needs ILSVRC2012's validation set",
    ),
    Claim(
        "The same holds for InceptionV3 and three more networks",
        "Tables III, IV",
        "not measured",
        "",
        f"{UNTESTABLE}: their weights were out of reach",
    ),
    Claim(
        "Contributions add up to near the logit (Fig. 2)",
        "0.87 against 12.22",
        "exact, with a baseline and a residual (notebook 04)",
        "",
        f"{UNTESTABLE}: the printed totals do not, and ours do by definition",
    ),
    Claim(
        "Bessel maps are clearer and avoid duplicates",
        "pictures",
        "they change a map's contrast, not its order (notebook 03)",
        "",
        f"{UNTESTABLE}: needs a study with people",
    ),
    Claim(
        "Shared, duplicate and ambiguous concepts are rare (Fig. 12)",
        "pictures",
        "each can be found by measurement (notebook 09)",
        "mismatched images",
        f"{UNTESTABLE}: no rate is given",
    ),
]


def face_claims() -> list[Claim]:
    ours = table("face").set_index(["method", "model", "class"]).sort_index()
    sweep = table("kl_sweep").set_index(["kl_weight", "model", "class"])
    paper = printed("face_table").query("dataset == 'ImageNet'").groupby("method").mean(numeric_only=True)
    face, claims, names = ours.loc["FACE"], [], {"c_ins": "C-Ins", "c_del": "C-Del", "c_gini": "C-Gini"}
    for score, name in names.items():
        leads = {rival: over_classes(face[score] - ours.loc[rival, score], sign="+") for rival in ("ICE", "CRAFT")}
        unclear = [
            f"{rival} (ahead in {(face[score] > ours.loc[rival, score]).sum()} of {len(face)} networks × classes)"
            for rival, (low, _) in leads.items()
            if low <= 0
        ]
        claims.append(
            Claim(
                f"FACE leads on {name}",
                f"{paper[score]['FACE']:.3f}; "
                + "; ".join(f"{paper[score]['FACE'] - paper[score][r]:+.3f} over {r}" for r in leads),
                f"{face[score].mean():.3f}; " + "; ".join(f"{text} over {rival}" for rival, (_, text) in leads.items()),
                f"mean plus noise: {ours.loc['mean plus noise', score].mean():.3f}",
                f"{NO}: no clear lead over {' or '.join(unclear)}" if unclear else YES,
            )
        )
    gains = {
        name: over_classes(face[score] - ours.loc["FACE without KL", score], sign="+") for score, name in names.items()
    }
    stronger = over_classes(sweep.loc[1e-2].c_del - sweep.loc[0].c_del, sign="+")[1]
    untrained = ", ".join(f"{ours.loc['FACE untrained', score].mean():.3f}" for score in names)
    kl_low, kl = over_classes(ours.loc["ICE"].kl - face.kl, sign="+")
    recovered = ", ".join(f"{row} {ours.loc[row].recovered_accuracy.mean():.3f}" for row in ("FACE", "ICE", "CRAFT"))
    return claims + [
        Claim(
            "It leads because of its KL term",
            "no ablation in the slides",
            "λ = 10⁻⁵ against 0: " + "; ".join(f"{name} {text}" for name, (_, text) in gains.items()),
            f"its untrained start: {untrained}. C-Del at λ = 0.01 against 0, equal steps: {stronger}",
            YES if all(low > 0.001 for low, _ in gains.values()) else f"{NO} at the authors' λ",
        ),
        Claim(
            "FACE keeps the prediction better than plain NMF",
            "a plot",
            f"ICE's held-out KL less FACE's: {kl}; recovered accuracy {recovered}",
            f"mean plus noise recovers {ours.loc['mean plus noise'].recovered_accuracy.mean():.3f}",
            YES if kl_low > 0 else f"{NO} on whole held-out images",
        ),
        taylor_claim(),
        Claim(
            "The KL divergence bounds the change in the prediction",
            "Pinsker's inequality",
            "checked on every held-out image in notebook 08",
            "it holds for NMF too",
            "a theorem",
        ),
        Claim(
            "The same holds on COCO and CelebA, with ResNet-34 and MobileNetV2",
            "its table",
            "not measured",
            "",
            f"{UNTESTABLE}: the data and weights were out of reach",
        ),
    ]


def taylor_claim() -> Claim:
    own, random, along = pd.read_csv(ROOT / "results" / "quick" / "face_taylor.csv")["real change"]
    return Claim(
        "A small reconstruction error can move the prediction",
        "Taylor's theorem",
        f"NMF's error moves the logit by {own:.2f}; one as long, along the gradient, by {along:.0f} (notebook 08)",
        f"in a random direction: {random:.2f}",
        YES if along > 2 * own else NO,
    )


def markdown(header: list[str], rows: list[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def ledger(claims: list[Claim]) -> str:
    return markdown(["Claim", "Printed", "Ours", "Control", "Verdict"], list(map(astuple, claims)))


def headline() -> str:
    methods = {"trance": "TraNCE", "ice-nmf": "NMF", "ice-pca": "PCA", "constant mean": "constant mean"}
    rows = [
        (label, *(f"{estimate('concepts', m, name).value:.1f}" for name in methods)) for m, label in NETWORKS.items()
    ]
    return markdown(["Faith, %", *methods.values()], rows)


def fidelities() -> str:
    scores = 100 * table("concepts").pivot(index=["model", "class"], columns="method", values="fidelity")
    methods = [*CONCEPT_METHODS, "face", "aligned-nmf", "aligned-vae", "constant mean", "random vectors"]
    rows = [(NETWORKS[model], name, *(f"{row[m]:.1f}" for m in methods)) for (model, name), row in scores.iterrows()]
    return markdown(["Network", "Class", *map(title, methods)], rows)


def title(method: str) -> str:
    return (CONCEPT_METHODS | {"face": "FACE"}).get(method, method)


def cell(values: pd.Series, method: str, form: str = ".2f") -> str:
    return "not measured" if pd.isna(values.get(method)) else f"{values[method]:{form}}"


def evidence() -> str:
    deletion = table("deletion").groupby("method", sort=False)
    errors = deletion.deletion_error.apply(lambda e: np.sqrt(np.square(e).sum()) / len(e))
    deletion = deletion.mean(numeric_only=True)
    peaks = table("shortcut").query("size == 48").pivot(index="method", columns="head", values="peak_on_mark")
    stable = table("concepts").query("model == @R18").groupby("method").mean(numeric_only=True)
    rows = [
        (
            title(method),
            f"{100 * row.fidelity:.1f}",
            f"{row.deletion:.2f} ± {errors[method]:.2f}",
            f"{row.in_region:.2f}",
            f"{row.exact_map:.2f}",
            *(cell(peaks[head], method) for head in ("reliant", "innocent")),
            *(cell(stable[kind], method) for kind in ("stability_seeds", "stability_halves")),
        )
        for method, row in deletion.iterrows()
    ]
    header = ["Method", "Fidelity", "Deletion", "In region", "Exact map", "Shortcut: reliant", "innocent"]
    return markdown([*header, "Stable: seeds", "halves"], rows)


def mark_sizes() -> str:
    found = table("shortcut").query("head == 'reliant'")
    peaks = found.pivot(index="size", columns="method", values="peak_on_mark").dropna(axis=1)
    about = found.groupby("size").first(numeric_only=True)
    rows = [
        (f"{size} px", *(f"{v:.2f}" for v in [about.dependence[size], *row, about.chance[size]]))
        for size, row in peaks.iterrows()
    ]
    return markdown(["Mark", "Head's dependence", *map(title, peaks), "Chance"], rows)


def costs() -> str:
    means = table("concepts").query("model == @R50").groupby("method", sort=False).mean(numeric_only=True)
    columns = {"logit_error": ".2f", "probability_error": ".3f", "activation_error": ".3f", "fit_seconds": ".0f"}
    rows = [(title(method), *(cell(means[c], method, form) for c, form in columns.items())) for method in NAMES]
    return markdown(["Method", "Error of all logits", "½‖p − p̂‖₁", "Error of the activations", "Seconds to fit"], rows)


BLOCKS = {
    "evidence": evidence,
    "marks": mark_sizes,
    "costs": costs,
    "trance": lambda: ledger(comparison_claims() + layer_and_distortion_claims() + class_and_cost_claims() + UNTESTED),
    "face": lambda: ledger(face_claims()),
    "fidelity": fidelities,
    "headline": headline,
}
PAGES = [ROOT / "docs" / "reproduction.md", ROOT / "README.md"]


def filled(text: str) -> str:
    """The page with each block between `<!-- name -->` and `<!-- end -->` written anew."""
    pattern = rf"<!-- ({'|'.join(BLOCKS)}) -->.*?<!-- end -->"
    return re.sub(pattern, lambda m: f"<!-- {m[1]} -->\n{BLOCKS[m[1]]()}\n<!-- end -->", text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
