"""The README's findings."""

from trance_lib.experiments.scale import FULL_VAE

from . import face, scale, vae_claims
from .results import RESNET50, points, printed_mean
from .tables import markdown, method_name

METHODS = (FULL_VAE, "ice-nmf", "ice-pca", "constant mean")


def findings() -> str:
    return "\n\n".join([_table(), "\n".join(f"- {line}" for line in (_vae_against_pca(), _control(), _face()))])


def _table() -> str:
    rows = [
        (condition.name, *(f"{points(condition.logits(method), 'fidelity'):.1f}" for method in METHODS))
        for condition in vae_claims.full_conditions()
    ]
    printed = (f"*{printed_mean(RESNET50, method, 'fidelity'):.1f}*" for method in METHODS[:-1])
    rows.append(("*Printed, on other classes*", *printed, ""))
    return markdown(["Fidelity on ResNet-50, %", *map(method_name, METHODS)], rows)


def _vae_against_pca() -> str:
    held, fitted = (vae_claims.lead_over("ice-pca", side, "fidelity") for side in vae_claims.full_conditions())
    size = scale.SIZES[1]
    few, _ = vae_claims.full_conditions(size)
    return (
        f"**TraNCE's VAE nearly catches PCA on held-out images, and passes it on the fitted ones.** Its lead in Fidelity is {held:+} and {fitted:+} points. "
        f"With only {size} images a class, it is {vae_claims.lead_over('ice-pca', few, 'fidelity').value:+.1f} held out. The paper does not say that it held any out."
    )


def _control() -> str:
    faith = points(scale.logits("constant mean", scale.HELD), "faith")
    return f"**A high Faith says little.** The constant mean gives every image the same answer, and scores {faith:.0f} held out, with [Coherence read as in the paper's tables](docs/reproduction.md#two-coherences)."


def _face() -> str:
    means = face.of_class(face.SPRINGER).c_del.groupby("method").mean()
    return (
        f"**FACE leads on C-Del, much as its slides say, but not through its KL term.** On held-out springers, with ResNet-34 and MobileNetV2, it scores {means['FACE']:.2f}, CRAFT {means['CRAFT']:.2f} and ICE {means['ICE']:.2f}. "
        f"At the weight of its authors' demo, the term moves each of the three scores by less than {face.bound_on_the_kl_term():.3f}, and the class's mean plus noise scores {means[face.CONTROL]:.2f}. "
        "On church its lead is larger, but there [our CRAFT scores below the demo's](docs/reproduction.md#calibration)."
    )
