"""The papers' printed tables, and ours laid beside them without the two ever sharing a column."""

import pandas as pd

from .. import bundled

NOT_MEASURED = "not measured"
ON_POSITIONS = "ice-kmeans"  # stands in ACE's row of Tables II and III, as it does in ICE's code
_KEYS = ["dataset", "backbone", "wordnet_id", "class", "method"]


def printed(name: str) -> pd.DataFrame:
    """trance_table1 to trance_table4, in per cent as printed, or face_table."""
    return pd.read_csv(bundled.DATA / "published" / f"{name}.csv").fillna({"flag": ""})


def backbone(model: str) -> str:
    """The architecture in a model's name, as the printed tables spell it."""
    name = model.removeprefix("torchvision:").split("/")[0].split(".")[0]
    return {"mobilenetv2_100": "mobilenet_v2"}.get(name, name)


def beside_printed(name: str, ours: pd.DataFrame | None = None) -> pd.DataFrame:
    """Every printed row, with `printed_…` and `our_…` columns. `ours` has a `model` column and scores from 0 to 1.

    A row is ours to fill only for the same architecture, class and method; `our_model` names the weights.
    """
    table = printed(name)
    keys = [key for key in _KEYS if key in table and key != "class"]
    scores = [c for c in table if c not in [*_KEYS, "flag"] and not c.endswith("_spread")]
    result = table.rename(columns={c: f"printed_{c}" for c in table if c not in _KEYS})
    if "faith" in scores and ours is not None and "coherence_uncentred" in ours:
        ours = ours.assign(faith_uncentred=(ours["fidelity"] + ours["coherence_uncentred"]) / 2)
        scores = [*scores, "coherence_uncentred", "faith_uncentred"]
    measured = ["model", *scores]
    if ours is None or ours.empty:
        return result.assign(**{f"our_{column}": NOT_MEASURED for column in measured})
    if name.startswith("trance") and ON_POSITIONS in set(ours.get("method", ())):
        ours = ours[ours["method"] != "ace"].replace({"method": {ON_POSITIONS: "ace"}})
    ours = ours.assign(backbone=ours["model"].map(backbone))[keys + measured].copy()
    for score in scores:
        percent = name.startswith("trance") and score != "contrasting"
        ours[score] = (100 * ours[score]).round(1) if percent else ours[score].round(3)
    result = result.merge(ours.rename(columns={c: f"our_{c}" for c in measured}), on=keys, how="left")
    for column in (f"our_{c}" for c in measured):
        result[column] = result[column].astype(object).where(result[column].notna(), NOT_MEASURED)
    return result
