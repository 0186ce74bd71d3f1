"""A network rewritten so that DeepLift's rescale rule adds up.

captum keeps one input on each ReLU module, so it fails on a ReLU that is in place or called twice, and it passes
over F.relu and ReLU6. Its rule for max pooling loses the shares of overlapping windows. Here every one of these is
spelt with ReLU modules that are used once.
"""

import copy
from functools import partial

from torch import Tensor, fx, nn, relu
from torch.nn import functional as F


def rescalable(network: nn.Module) -> nn.Module:
    """A rewritten copy that gives the same logits."""
    traced = fx.symbolic_trace(copy.deepcopy(network))
    for node in list(traced.graph.nodes):
        replacement = _replacement(traced, node)
        if replacement is not None:
            traced.add_module(f"once_{node.name}", replacement)
            node.op, node.target, node.args, node.kwargs = "call_module", f"once_{node.name}", node.args[:1], {}
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced.eval()


def _replacement(traced: fx.GraphModule, node: fx.Node) -> nn.Module | None:
    module = traced.get_submodule(str(node.target)) if node.op == "call_module" else None
    if isinstance(module, nn.ReLU) or node.target in (F.relu, relu):
        return nn.ReLU()
    if isinstance(module, nn.ReLU6):
        return _ReLU6()
    if node.target is F.max_pool2d:
        settings = dict(zip(("kernel_size", "stride", "padding"), node.args[1:])) | dict(node.kwargs)
        module = partial(nn.MaxPool2d, **settings)()  # type: ignore[arg-type]
    if isinstance(module, nn.MaxPool2d) and not module.ceil_mode and module.dilation == 1:
        sizes = (module.kernel_size, module.stride, module.padding)
        if all(isinstance(size, int) for size in sizes):
            return _MaxPool(*sizes)  # type: ignore[arg-type]
    return None


class _ReLU6(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.above_zero, self.above_six = nn.ReLU(), nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.above_zero(x + 0) - self.above_six(x - 6)  # + 0: captum hooks the input, so it must be its own


class _MaxPool(nn.Module):
    """max(a, b) = a + ReLU(b − a), down the columns and then along the rows."""

    def __init__(self, size: int, stride: int, padding: int) -> None:
        super().__init__()
        self.size, self.stride, self.padding = size, stride, padding
        self.relus = nn.ModuleList(nn.ReLU() for _ in range(2 * (size - 1)))

    def forward(self, x: Tensor) -> Tensor:
        x, relus = F.pad(x, [self.padding] * 4, mode="replicate"), iter(self.relus)
        for axis in (2, 3):
            x, *others = x.unfold(axis, self.size, self.stride).unbind(-1)
            for other in others:
                x = x + next(relus)(other - x)
        return x
