"""Isolation from the caller's state: torch's modes, the global random generators, and objects that were trained."""

import copy
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .messages import first_line

T = TypeVar("T")


class OutOfDeviceMemory(ValueError, torch.OutOfMemoryError):
    """The GPU is out of memory. A program may catch it as either of its base classes."""


@contextmanager
def plain_torch() -> Iterator[None]:
    """Switch off inference mode, which forbids gradients, and autocast, which rounds.

    Inside the block, torch's error for a GPU that is out of memory becomes `OutOfDeviceMemory`.
    """
    with ExitStack() as modes:
        if torch.is_inference_mode_enabled():
            modes.enter_context(torch.inference_mode(False))
            modes.enter_context(torch.no_grad())
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                modes.enter_context(torch.autocast(device, enabled=False))
        try:
            yield
        except KeyboardInterrupt as interrupt:
            # A notebook keeps the traceback, whose variables would keep a loader's workers alive.
            traceback.clear_frames(interrupt.__traceback__)
            raise
        except torch.OutOfMemoryError as error:
            raise OutOfDeviceMemory(
                f"The GPU is out of memory ({first_line(error)[:100]}): free some, cut at a later layer, "
                "or use device='cpu'."
            ) from error


@contextmanager
def own_randomness(seed: int | None = None) -> Iterator[None]:
    """Restore the global generators of torch and NumPy after the block. With a seed, also seed them for the block."""
    numpy_state = np.random.get_state()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices=gpus):
            if seed is not None:
                torch.default_generator.manual_seed(seed)
                np.random.seed(seed)
                if gpus:
                    torch.cuda.manual_seed_all(seed)
            yield
    finally:
        np.random.set_state(numpy_state)


def off_mps(tensor: Tensor) -> Tensor:
    """On the CPU if it is on Apple's GPU, which lacks float64, decompositions of matrices and uneven pooling."""
    return tensor.cpu() if tensor.device.type == "mps" else tensor


def decomposed(decompose: Callable[..., Sequence[Tensor]], matrix: Tensor, **options: Any) -> list[Tensor]:
    """The factors that a function of `torch.linalg` gives, on the matrix's device."""
    return [factor.to(matrix.device) for factor in decompose(off_mps(matrix), **options)]


def independent_copy(original: T, sharing: Iterable[object] = ()) -> T:
    """A deep copy. The objects in `sharing` are not copied, so both refer to them."""
    with _DetachOnCopy():
        return copy.deepcopy(original, {id(shared): shared for shared in sharing})


class _DetachOnCopy(TorchFunctionMode):
    """Training can leave tensors that have a graph (weight_norm does), and deepcopy refuses those."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **(kwargs or {}))
