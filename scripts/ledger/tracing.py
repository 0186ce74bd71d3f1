"""Sharp maps and traces."""

import pandas as pd

from .results import table
from .tables import markdown

NETWORKS = {"resnet18.a1_in1k": "ResNet-18", "resnet50.a1_in1k": "ResNet-50", "google/vit-base-patch16-224": "ViT-B/16"}
ON_THE_MARK, LOST = "share on the mark: ", "share of the concept lost by hiding 5%: "


def _column(own: pd.DataFrame) -> dict[tuple[str, str], str]:
    values = own.groupby("measure").value
    mean, median = values.mean(), values.median()
    sharp, plain = (values.get_group(ON_THE_MARK + name).to_numpy() for name in ("sharp", "plain"))
    crp = mean[mean.index.str.startswith(ON_THE_MARK + "crp")]
    figures = {
        ("Share of a sharp map that lies on the mark, mean", "0.8"): sharp.mean(),
        ("– of the plain map", ""): plain.mean(),
        ("– of zennit-crp's", ""): crp.max(),
        ("Images where the sharp map has less than the plain one", "none"): f"{(sharp < plain).sum()} of {len(sharp)}",
        ("Correlation with the map under scrambled weights, mean", ""): mean[
            "correlation with the map under random weights"
        ],
        ("Share of a concept lost by hiding its sharp map's top 5%, mean", ""): mean[LOST + "sharp"],
        ("– an edge detector's", ""): mean[LOST + "edges"],
        ("– an edge detector's, where the concept is", ""): mean[LOST + "edges where the concept is"],
        ("Share of the first part's effect lost by hiding the 5% that a trace lights, median", ""): median[
            "share of the effect lost by hiding 5%: the part's"
        ],
        ("– an edge detector's, where the part is", ""): median[
            "share of the effect lost by hiding 5%: edges where the concept is"
        ],
        ("Correlation of edges with removing every concept in turn, median", "0.9"): median[
            "correlation of edges with removal"
        ],
        ("– when positions may change their concept", ""): median["correlation of edges with removal, encoded anew"],
        ("– of slopes alone, with nothing removed", ""): median["correlation of slopes with removal"],
        ("Share of the margin that the parts shown account for, median", "0.67"): median["share of the margin shown"],
        ("– their concepts' vectors alone", ""): median["share of the margin shown, by the vectors alone"],
        ("Time of a sharp map, in forward passes", "3"): f"{mean['forward passes: a sharp map']:.1f}",
        ("– of zennit-crp's", " "): f"{mean['forward passes: crp']:.1f}" if len(crp) else float("nan"),
        ("Time of a trace, in forward passes", "15"): f"{mean['forward passes: a trace']:.1f}",
    }
    return {
        key: v if isinstance(v, str) else "not measured" if pd.isna(v) else f"{v:z.2f}" for key, v in figures.items()
    }


def targets() -> str:
    columns = {NETWORKS[name]: _column(own) for name, own in table("tracing", "").groupby("model", sort=False)}
    rows = [
        (measure, aim.strip(), *(own[measure, aim] for own in columns.values()))
        for measure, aim in columns["ResNet-18"]
    ]
    return markdown(["Measure", "Aim", *columns], rows)
