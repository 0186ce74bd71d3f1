"""Fig. 8: how Faith depends on the layer and on the number of concepts."""

from collections.abc import Sequence

from ..concepts.bottleneck import Bottleneck
from ..concepts.samplers import Positions
from ..models import SplitModel
from ..reducers import VAE, ConstantMean, Context, Reducer
from .concepts import held_out_record
from .registry import Figures, ModelResults, experiment
from .trial import TRIAL_LIMITS, HeldOutTrial, Record


def stages(model: SplitModel, count: int = 4) -> list[str]:
    """The model's layer and the layers before it, deepest first: layer4 to layer1 in a ResNet.

    They come from the outermost level of nesting that has `count` layers, starting at that of the model's layer.
    """
    names = list(model.layers())
    deepest_first = names[: names.index(model.layer) + 1][::-1]
    max_nesting = max(name.count(".") for name in deepest_first)
    for nesting in range(model.layer.count("."), max_nesting + 1):
        level = [name for name in deepest_first if name.count(".") == nesting]
        if len(level) >= count:
            return level[:count]
    return deepest_first[:count]


def _plot(results: ModelResults) -> Figures:
    from ..views import studies

    table = results.tables["layers"].query("n_concepts > 0")
    return {"fig08_layers": studies.faith_by_layer(table)}


@experiment(
    "layers", varied="depth", values=(0, 1, 2, 3), extra=TRIAL_LIMITS, faith_by=("layer", "n_concepts"), plot=_plot
)
def layer_scores(
    trial: HeldOutTrial,
    depth: int,
    counts: Sequence[int] = (8, 16, 24, 32),
    positions: int = 5000,
    seed: int = 0,
    **limits: int,
) -> list[Record]:
    """The VAE at the paper's layer l − `depth`, with a record for each number of concepts in `counts`.

    Every layer is fitted on the same number of positions. A further record, with 0 concepts, is the constant mean.
    """
    trial = trial.limited(**limits)
    layer = stages(trial.model, depth + 1)[depth]
    if depth > 0:
        trial = HeldOutTrial(trial.model.at(layer), trial.fit_images, trial.held_images, trial.target)
    rows, image_of_row = Positions(positions)(trial.fit, seed)
    records = []
    for count in (0, *counts):
        reducer: Reducer = VAE(count, allow_collapse=True) if count else ConstantMean()
        reducer.fit(rows, Context(image_of_row, seed))
        scores = held_out_record(trial, Bottleneck(reducer, trial.target))
        records.append({"layer": layer, "depth": depth, "n_concepts": count, "seed": seed} | scores)
    return records
