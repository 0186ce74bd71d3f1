"""The device that a network runs on, and the settings that suit it."""

from numbers import Integral

import torch

from ..utils.messages import first_line, unknown

PRECISIONS = ("float32", "bfloat16")
MIN_BATCH_SIZE = 8
LARGER_BATCH_SIZES = (64, 32, 16)  # At the largest, a GPU outruns the workers.
MAX_CPU_BATCH_BYTES = 2**25  # about the size of a processor's cache
MAX_SHARE_OF_GPU = 0.5


def choose_device(device: str | torch.device | None) -> torch.device:
    """The device that was asked for, after a test that it works. The default is CUDA when present."""
    name = device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(name)
        torch.ones(1, device=chosen).add(1).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        too_old = "no kernel image" in str(error)
        cause = "the GPU is too old for this build of PyTorch" if too_old else first_line(error)
        raise ValueError(f"Device {str(name)!r} cannot be used ({cause}): try device='cpu'.") from error
    return chosen


def default_batch_size(device: torch.device, bytes_an_image: int) -> int:
    """`bytes_an_image` counts the input and every layer's output, as a gradient needs them all.

    It goes by the GPU's whole memory and not by what is free, so that a result can be repeated.
    """
    room: float = MAX_CPU_BATCH_BYTES
    if device.type == "cuda" and torch.cuda.is_available():
        room = MAX_SHARE_OF_GPU * torch.cuda.get_device_properties(device).total_memory
    return next((size for size in LARGER_BATCH_SIZES if size * bytes_an_image <= room), MIN_BATCH_SIZE)


def check_running(device: torch.device, batch_size: object, workers: object, precision: object) -> None:
    """Refuse settings that a network cannot run with."""
    for name, value, least in ("batch_size", batch_size, 1), ("workers", workers, 0):
        is_whole = isinstance(value, Integral) and not isinstance(value, bool)
        if value is not None and not (is_whole and value >= least):  # type: ignore[operator]
            raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    if precision not in PRECISIONS:
        raise ValueError(unknown("precision", precision, PRECISIONS))
    if precision == "bfloat16" and device.type == "cuda" and not torch.cuda.is_bf16_supported():
        raise ValueError("This GPU has no bfloat16: use the precision float32.")
