"""What a measure of importance is given."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ..concepts.bottleneck import Bottleneck
from ..concepts.sample import Summary
from ..models.activations import Activations, Images


@dataclass(frozen=True)
class ImportanceInputs:
    """The concepts, the target and the images that they are to be ranked on."""

    bottleneck: Bottleneck
    summary: Summary  # of all the images
    activations: Activations  # of those that were kept in memory
    rows: Tensor  # what the reducer was fitted on; for a class that is asked about later, the activations' rows
    background: Images
    seed: int


Importance = Callable[[ImportanceInputs], dict[str, Tensor]]  # one number a concept under "importance", and any others
