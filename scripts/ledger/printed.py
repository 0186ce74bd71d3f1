"""TraNCE's printed tables beside ours."""

import pandas as pd

from trance_lib.attribution import METHODS as ATTRIBUTIONS
from trance_lib.experiments.published import printed

from .results import A1, A1_R50, NETWORKS, OURS, PRINTED, R50, UNCENTRED, points, table
from .tables import markdown
from .trance import better_craft, printed_means

HEADLINE = {"trance": "TraNCE", "ice-nmf": "NMF", "ice-pca": "PCA", "constant mean": "constant mean"}
CONCEPTS = {"trance": "TraNCE", "ice-nmf": "NMF", "ice-pca": "PCA", "craft": "CRAFT", "ice-kmeans": "ACE"}
CONTROLS = ["constant mean", "random vectors", "random map"]
TABLE_IV = {
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "wide_resnet50_2": "WideResNet-50",
    "inception_v3": "InceptionV3",
}


def ours(model: str, method: str, score: str) -> float:
    experiment = "attribution" if method in (*ATTRIBUTIONS, "random map") else "concepts"
    return points(better_craft(model) if method == "craft" else experiment, model, method, score)


def beside(model: str, method: str, score: str, column: str) -> str:
    said = printed_means(column)[model].get("ace" if method == "ice-kmeans" else method)
    return f"{ours(model, method, score):.1f}" + ("" if pd.isna(said) else f" *({said:.1f})*")


def headline() -> str:
    rows = [
        (f"{name}, {NETWORKS[model]}", *(beside(model, method, score, column) for method in HEADLINE))
        for name, score, column in (("Fidelity", "fidelity", "fidelity"), ("Faith", UNCENTRED, "faith"))
        for model in NETWORKS
    ]
    return markdown(["Ours *(printed)*, %", *HEADLINE.values()], rows)


def tables_two_and_three() -> str:
    rows = [
        (
            CONCEPTS.get(method, method),
            *(
                cell
                for model in NETWORKS
                for cell in (
                    beside(model, method, "fidelity", "fidelity"),
                    beside(model, method, UNCENTRED, "faith"),
                    f"{ours(model, method, OURS):.1f}",
                )
            ),
        )
        for method in [*CONCEPTS, *CONTROLS[:2], *ATTRIBUTIONS, CONTROLS[2]]
    ]
    columns = [each for name in NETWORKS.values() for each in (f"{name}: Fidelity", "Faith, uncentred", "Faith, ours")]
    return markdown(["Ours *(printed)*, %", *columns], rows)


def table_four() -> str:
    both = table("table4_contrasting").query("our_model != 'not measured'").set_index(["class", "backbone"])

    def cell(row: pd.Series) -> str:
        return f"{float(row.our_contrasting):.0f} *({row.printed_contrasting})*; {float(row.our_faith_uncentred):.1f} *({row.printed_faith:.1f})*"

    rows = [(name, *(cell(both.loc[name, network]) for network in TABLE_IV)) for name in both.index.unique("class")]
    return markdown(["Contrasting; Faith, uncentred", *TABLE_IV.values()], rows)


def offsets() -> str:
    """On the classes that both studies have."""
    a1, v1 = table("concepts", A1).query(f"model == {A1_R50!r}"), table("concepts").query(f"model == {R50!r}")
    shared = set(a1.wordnet_id) & set(v1.wordnet_id) & set(printed(PRINTED[R50]).wordnet_id)
    kinds = {
        "V1 weights, raw": (v1, "fidelity"),
        "a1 weights, raw": (a1, "fidelity"),
        "a1 weights, centred": (a1, "fidelity_centred"),
    }
    means = {
        name: own[own.wordnet_id.isin(shared)].groupby("method")[column].mean() for name, (own, column) in kinds.items()
    }
    rows = [(name, *(f"{100 * own[method]:.1f}" for method in HEADLINE)) for name, own in means.items()]
    return markdown(["Fidelity on ResNet-50, %", *HEADLINE.values()], rows)
