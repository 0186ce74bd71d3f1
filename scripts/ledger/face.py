"""FACE's claims."""

from trance_lib.experiments.published import printed

from .claims import NO, UNCLEAR, UNTESTABLE, YES, Claim, verdict_on_lead
from .results import over_classes, table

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
        churches = ours[score].xs("church", level="class").groupby("method").mean()
        claims.append(
            Claim(
                f"FACE leads on {name}",
                plainly,
                f"{paper[score]['FACE']:.3f}; "
                + "; ".join(f"{lead:+.3f} over {rival}" for rival, lead in said.items()),
                f"{face[score].mean():.3f}; "
                + "; ".join(f"{lead:+.3f} over {rival}" for rival, lead in leads.items())
                + f". On the churches, its authors' own case: {churches['FACE']:.3f}, ICE {churches['ICE']:.3f}, CRAFT {churches['CRAFT']:.3f}",
                f"mean plus noise: {ours.loc['mean plus noise', score].mean():.3f}",
                ", ".join(f"{verdict_on_lead(lead, said[rival])} over {rival}" for rival, lead in leads.items()),
            )
        )
    gains = {
        name: over_classes(face[score] - ours.loc["FACE without KL", score]) for score, (name, _) in SCORES.items()
    }
    negligible = all(gain.low > -NEGLIGIBLE and gain.high < NEGLIGIBLE for gain in gains.values())
    untrained = ", ".join(f"{ours.loc['FACE untrained', score].mean():.3f}" for score in SCORES)
    kl = over_classes(ours.loc["ICE"].kl - face.kl)
    recovered = ", ".join(f"{row} {ours.loc[row].recovered_accuracy.mean():.3f}" for row in ("FACE", "ICE", "CRAFT"))
    raw, centred = (100 * sweep[column].groupby("kl_weight").mean() for column in ("fidelity", "fidelity_centred"))
    stronger = over_classes(100 * (sweep.loc[1].fidelity_centred - sweep.loc[0].fidelity_centred))
    return claims + [
        Claim(
            "It leads because of its KL term",
            "Without the tie to the prediction it would score lower.",
            "no ablation in the slides",
            "λ = 10⁻⁵ against 0: " + "; ".join(f"{name} {gain:+z.3f}" for name, gain in gains.items()),
            f"its untrained start: {untrained}",
            f"{NO} at the authors' λ"
            if negligible
            else YES
            if all(gain.low > 0 for gain in gains.values())
            else UNCLEAR,
        ),
        Claim(
            "The KL term makes concepts more faithful",
            "Given enough weight, the tie keeps the logit better.",
            "its motive",
            f"from λ = 0 to 1, Fidelity goes from {centred[0]:.0f} to {centred[1]:.0f} ({stronger:+.1f}); on raw logits from {raw[0]:.0f} to {raw[1]:.0f}",
            "the same number of steps",
            verdict_on_lead(stronger, 0),
        ),
        Claim(
            "FACE keeps the prediction better than plain NMF",
            "The probabilities change less when the network sees only its concepts.",
            "a plot",
            f"ICE's held-out KL less FACE's: {kl:+.3f}; recovered accuracy {recovered}",
            f"FACE without its KL term leads by {over_classes(ours.loc['ICE'].kl - ours.loc['FACE without KL'].kl):+.3f}; "
            f"mean plus noise recovers {ours.loc['mean plus noise'].recovered_accuracy.mean():.3f}",
            verdict_on_lead(kl, 0) + " on whole held-out images",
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
        Claim(
            "The same holds on COCO and CelebA, with ResNet-34 and MobileNetV2",
            "The lead does not depend on the data or the network.",
            "its table",
            "not measured",
            "",
            f"{UNTESTABLE}: the data and weights were out of reach",
        ),
    ]


def taylor_claim() -> Claim:
    own, random, along = table("face_taylor", "quick")["real change"]
    return Claim(
        "A small reconstruction error can move the prediction",
        "The direction of an error matters as much as its size. This row rests on the bundled monuments.",
        "Taylor's theorem",
        f"NMF's error moves the logit by {own:.2f}; one as long, along the gradient, by {along:.0f} (notebook 08)",
        f"in a random direction: {random:.2f}",
        YES if along > 2 * own else NO,
    )
