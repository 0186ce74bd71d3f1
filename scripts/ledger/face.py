"""FACE's claims."""

import pandas as pd

from trance_lib.experiments.published import printed

from .claims import NO, UNTESTABLE, YES, Claim
from .results import ROOT, over_classes, table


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
