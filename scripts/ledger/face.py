"""FACE's claims."""

from trance_lib.experiments.published import backbone, printed

from .claims import NO, YES, Claim, in_parts, on_lead, on_smallness
from .results import Interval, over_classes, table
from .tables import markdown

SCORES = {
    "c_ins": ("C-Ins", "Its first few concepts restore the prediction soonest."),
    "c_del": ("C-Del", "Removing its first few concepts destroys the prediction soonest."),
    "c_gini": ("C-Gini", "Its importance lies in the fewest concepts."),
}
NEGLIGIBLE = 0.005  # of a score from 0 to 1


def face_claims() -> list[Claim]:
    ours = table("face").set_index(["method", "model", "class"]).sort_index()
    sweep = table("kl_sweep").set_index(["kl_weight", "model", "class"])
    paper = printed("face_table").query("dataset == 'ImageNet'").groupby("method").mean(numeric_only=True)
    face, claims = ours.loc["FACE"], []
    for score, (name, plainly) in SCORES.items():
        leads = {rival: over_classes(face[score] - ours.loc[rival, score]) for rival in ("ICE", "CRAFT")}
        said = {rival: paper[score]["FACE"] - paper[score][rival] for rival in leads}
        claims.append(
            Claim(
                f"FACE leads on {name}",
                plainly,
                f"{paper[score]['FACE']:.3f}; "
                + "; ".join(f"{lead:+.3f} over {rival}" for rival, lead in said.items()),
                f"{face[score].mean():.3f}; " + "; ".join(f"{lead:+.3f} over {rival}" for rival, lead in leads.items()),
                f"mean plus noise: {ours.loc['mean plus noise', score].mean():.3f}",
                in_parts({f"over {rival}": on_lead(lead, said[rival]) for rival, lead in leads.items()}),
            )
        )
    gains = {
        name: over_classes(face[score] - ours.loc["FACE without KL", score]) for score, (name, _) in SCORES.items()
    }
    stronger = sweep.loc[1].select_dtypes("number") - sweep.loc[0].select_dtypes("number")
    with_weight = {
        "Fidelity": over_classes(stronger.fidelity),
        "less held-out KL": over_classes(-stronger.kl),
        **{name: over_classes(stronger[score]) for score, (name, _) in SCORES.items()},
    }
    kept = {
        "less held-out KL": over_classes(ours.loc["ICE"].kl - face.kl),
        "recovered accuracy, the slides' measure": over_classes(
            face.recovered_accuracy - ours.loc["ICE"].recovered_accuracy
        ),
    }
    return claims + [
        Claim(
            "It leads because of its KL term",
            "Without the tie to the prediction it would score lower. The slides give no λ: 10⁻⁵ is from the authors' demo on ResNet-34.",
            "no ablation in the slides",
            f"λ = 10⁻⁵ against 0: {listed(gains)}",
            "its untrained start: " + ", ".join(f"{ours.loc['FACE untrained', score].mean():.3f}" for score in SCORES),
            gained(gains),
        ),
        Claim(
            "With more weight, the KL term makes concepts more faithful",
            "The tie then improves every score, and not just one.",
            "its motive",
            f"λ = 1 against 0: {listed(with_weight)}",
            "the same number of steps",
            gained(with_weight),
        ),
        Claim(
            "FACE keeps the prediction better than plain NMF",
            "The answer changes less when the network sees only its concepts.",
            "a plot",
            f"against ICE: {listed(kept)}",
            f"without its KL term, less KL: {over_classes(ours.loc['ICE'].kl - ours.loc['FACE without KL'].kl):+z.3f}",
            gained(kept),
        ),
        taylor_claim(),
        Claim(
            "The KL divergence bounds the change in the prediction",
            "A small KL term guarantees similar probabilities.",
            "Pinsker's inequality",
            "checked on every held-out image in notebook 08",
            "it holds for NMF too",
            "a theorem",
        ),
    ]


def listed(gains: dict[str, Interval]) -> str:
    return "; ".join(f"{name} {gain:+z.3f}" for name, gain in gains.items())


def gained(gains: dict[str, Interval]) -> str:
    """A gain that is surely negligible is none."""
    return in_parts(
        {name: NO if on_smallness([gain], NEGLIGIBLE) == YES else on_lead(gain) for name, gain in gains.items()}
    )


def beside_the_slides() -> str:
    ours, rows = table("face").groupby(["model", "method"])[list(SCORES)].mean(), []
    paper = printed("face_table").query("dataset == 'ImageNet'").set_index(["backbone", "method"])
    for model, method in ours.index[ours.index.isin(["ICE", "CRAFT", "FACE", "mean plus noise"], "method")]:
        said = paper.reindex([(backbone(model), method)]).iloc[0]
        cells = [f"{ours[s][model, method]:.3f}" + f" *({said[s]:.3f})*" * bool(said.notna()[s]) for s in SCORES]
        rows.append((f"`{model}`", method, *cells))
    return markdown(["Network", "Method", *(f"{name} *(printed)*" for name, _ in SCORES.values())], rows)


def over_craft() -> str:
    means = table("face").groupby(["method", "class"])[list(SCORES)].mean()
    rows = [
        (name, *(f"{lead:+z.3f}" for lead in leads))
        for name, leads in (means.loc["FACE"] - means.loc["CRAFT"]).iterrows()
    ]
    return markdown(["FACE less CRAFT", *(name for name, _ in SCORES.values())], rows)


def sweep() -> str:
    columns = {"fidelity": "Fidelity", "kl": "Held-out KL", "recovered_accuracy": "Recovered accuracy"}
    columns |= {score: name for score, (name, _) in SCORES.items()}
    means = table("kl_sweep").groupby("kl_weight")[list(columns)].mean()
    return markdown(
        ["λ", *columns.values()], [(f"{weight:g}", *(f"{v:.3f}" for v in row)) for weight, row in means.iterrows()]
    )


def taylor_claim() -> Claim:
    own, random, along = table("face_taylor", "quick")["real change"]
    return Claim(
        "A small reconstruction error can move the prediction",
        "The direction of an error matters as much as its size. This row rests on the bundled monuments and the a1 weights.",
        "Taylor's theorem",
        f"NMF's error moves the logit by {own:.2f}; one as long, along the gradient, by {along:.0f} (notebook 08)",
        f"in a random direction: {random:.2f}",
        in_parts({"": YES if along > 2 * own else NO}),
    )
