"""Where to cut when the user does not say."""

from torch import nn

from .layers import Layer

LITTLE = 0.25  # of the map's size may go round the cut


def candidates(network: nn.Module, layers: dict[str, Layer]) -> list[str]:
    """The feature maps, last first. Among tokens only whole blocks: neither their parts, nor stacks of them."""
    modules = dict(network.named_modules())
    blocks = [
        path
        for path, module in modules.items()
        if path and _has_parts(module) and isinstance(modules[path.rpartition(".")[0]], nn.Sequential | nn.ModuleList)
    ]
    innermost = [block for block in blocks if not any(_within(other, block) for other in blocks)]

    def is_whole(path: str) -> bool:
        is_stack = path not in blocks and any(_within(block, path) for block in blocks)
        return _has_parts(modules[path]) and not is_stack and not any(_within(path, block) for block in innermost)

    spatial = [name for name, layer in reversed(layers.items()) if layer.is_spatial]
    return [name for name in spatial if not layers[name].grid or is_whole(layers[name].path)] or spatial


def _has_parts(module: nn.Module) -> bool:
    return next(module.children(), None) is not None


def _within(path: str, outer: str) -> bool:
    return path.startswith(f"{outer}.")
