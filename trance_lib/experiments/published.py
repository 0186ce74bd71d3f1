"""The papers' printed tables, with our results in separate columns beside them."""

import pandas as pd

from .. import bundled

NOT_MEASURED = "not measured"
ACE_STAND_IN = "ice-kmeans"  # fills ACE's row of Tables II and III, as it does in ICE's code
_KEYS = ["dataset", "backbone", "wordnet_id", "class", "method"]


def printed(name: str) -> pd.DataFrame:
    """trance_table1 to trance_table4, in per cent as printed, or face_table."""
    return pd.read_csv(bundled.DATA / "published" / f"{name}.csv").fillna({"flag": ""})


def backbone(model: str) -> str:
    """The architecture in a model's name, as the printed tables spell it."""
    name = model.removeprefix("torchvision:").split("/")[0].split(".")[0]
    return {"mobilenetv2_100": "mobilenet_v2"}.get(name, name)


def with_uncentred_faith(table: pd.DataFrame) -> pd.DataFrame:
    """Adds `faith_uncentred`: Faith under the reading of Coherence that fits the printed tables."""
    return table.assign(faith_uncentred=(table["fidelity"] + table["coherence_uncentred"]) / 2)


def beside_printed(name: str, ours: pd.DataFrame | None = None) -> pd.DataFrame:
    """Every printed row, with `printed_…` and `our_…` columns. `ours` has a `model` column and scores from 0 to 1.

    A row is filled only from the same architecture, class and method. `our_model` names the weights.
    """
    table = printed(name)
    scores = [column for column in table if column not in [*_KEYS, "flag"] and not column.endswith("_spread")]
    table = table.rename(columns={column: f"printed_{column}" for column in table if column not in _KEYS})
    if ours is not None and "faith" in scores and "coherence_uncentred" in ours:
        ours = with_uncentred_faith(ours)
        scores += ["coherence_uncentred", "faith_uncentred"]
    our_columns = {column: f"our_{column}" for column in ["model", *scores]}
    if ours is None or ours.empty:
        return table.assign(**dict.fromkeys(our_columns.values(), NOT_MEASURED))

    ours = _as_printed(name, ours, scores)
    keys = [key for key in _KEYS if key in table and key != "class"]
    table = table.merge(ours[[*keys, *our_columns]].rename(columns=our_columns), on=keys, how="left")
    for column in our_columns.values():
        table[column] = table[column].astype(object).where(table[column].notna(), NOT_MEASURED)
    return table


def _as_printed(name: str, ours: pd.DataFrame, scores: list[str]) -> pd.DataFrame:
    """Our rows with the printed table's names, units and decimals."""
    is_trance = name.startswith("trance")
    if is_trance and ACE_STAND_IN in set(ours.get("method", ())):
        ours = ours[ours["method"] != "ace"].replace({"method": {ACE_STAND_IN: "ace"}})
    ours = ours.assign(backbone=ours["model"].map(backbone))
    for score in scores:
        if is_trance and score != "contrasting":
            ours[score] = (100 * ours[score]).round(1)
        else:
            ours[score] = ours[score].round(3)
    return ours
