import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import toys
from torch import nn
from torchvision import transforms

import trance_lib as tl
from trance_lib.models.activations import extract
from trance_lib.models.depths import as_grid, forward_with_features, whole_maps


class Awkward(nn.Module):
    """A skip connection over `inner`, one in-place ReLU called twice, batch norm, dropout and `.view`."""

    def __init__(self, traceable=True):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, 8, 1)
        self.inner = nn.Conv2d(8, 8, 3, 1, 1)
        self.norm = nn.BatchNorm2d(8)
        self.relu = nn.ReLU(inplace=True)
        self.drop = nn.Dropout()
        self.out = nn.Linear(128, 3)
        self.traceable = traceable

    def forward(self, x):
        if not self.traceable and x.sum() == float("inf"):
            raise ValueError
        skip = self.relu(self.stem(x))
        x = self.relu(self.norm(self.inner(skip)))
        x = x + skip
        logits = self.out(self.drop(x.view(x.size(0), -1)))
        return logits if self.traceable else SimpleNamespace(logits=logits)


@pytest.mark.parametrize("traceable", [True, False])
@pytest.mark.parametrize("layer", ["stem", "relu@1", "inner", "norm", "relu"])
def test_the_halves_give_the_networks_logits(layer, traceable):
    network = toys.fill(Awkward(traceable))
    model = tl.load_model(network, layer, transform=toys.TRANSFORM, device="cpu")
    activations = extract(model, toys.tiles(11))
    expected = network.eval()(activations.inputs())
    before = activations.maps.clone()
    torch.testing.assert_close(activations.head(activations.rows), getattr(expected, "logits", expected))
    assert torch.equal(activations.maps, before)
    assert (before.min() < 0) == (not layer.startswith("relu"))  # the in-place ReLU has not reached the copy
    assert not model.head_is_linear


def test_the_users_network_is_left_as_it_was():
    network = toys.fill(Awkward()).train()
    state = copy.deepcopy(network.state_dict())
    model = tl.load_model(network, "relu", transform=toys.TRANSFORM)
    tl.Explainer(model, "ice-nmf", 3).fit(toys.tiles(6), 0).explain(toys.tiles(1)[0])
    assert all(module.training and not module._forward_hooks for module in network.modules())
    assert all(weights.grad is None and weights.requires_grad for weights in network.parameters())
    assert all(torch.equal(value, network.state_dict()[name]) for name, value in state.items())


def test_a_head_is_linear_only_if_it_is():
    assert toys.small_model().head_is_linear
    assert not toys.small_model(layer="0.2").head_is_linear  # a ReLU follows


def test_the_picture_is_the_crop_that_the_network_saw():
    crop = transforms.CenterCrop((16, 32))
    transform = transforms.Compose(
        [crop, transforms.ToTensor(), transforms.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.1])]
    )
    (image,) = toys.tiles(1)
    activations = extract(tl.load_model(toys.small_cnn(), transform=transform), image)
    np.testing.assert_array_equal(activations.picture(0), crop(image))
    assert activations.maps.shape[2:] == (2, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": "0.9"}, "Unknown layer '0.9'.*Choose from: 0, 0.0, 0.1"),
        ({"layer": "3"}, "flat.*Choose from: 0, "),
        ({"transform": transforms.Resize(32)}, "add ToTensor"),
        ({"transform": transforms.Compose([transforms.RandomCrop(32), transforms.ToTensor()])}, "random"),
        ({"transform": transforms.Compose([transforms.Grayscale(), toys.TRANSFORM])}, "fails on the transform's"),
        ({"class_names": ["one"]}, "3 logits, but class_names has 1"),
        ({"device": "abacus"}, "device='cpu'"),
    ],
)
def test_bad_arguments_name_the_remedy(options, message):
    with pytest.raises(ValueError, match=message):
        tl.load_model(toys.small_cnn(), **{"transform": toys.TRANSFORM} | options)


def test_a_layer_that_the_logits_ignore_is_refused():
    class Ignoring(nn.Module):
        def __init__(self):
            super().__init__()
            self.used = toys.small_cnn()
            self.unused = nn.Conv2d(3, 4, 3)

        def forward(self, x):
            logits = self.used(x)
            self.unused(x)
            return logits

    with pytest.raises(ValueError, match="do not depend on the map of layer 'unused': cut at 'used.0'"):
        tl.load_model(Ignoring(), "unused", transform=toys.TRANSFORM)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("method", ["trance", "ice-nmf", "ice-pca", "ace", "craft", "face"])
def test_cuda_agrees_with_the_processor(method):
    models = [tl.load_model(toys.small_cnn(), transform=toys.TRANSFORM, device=device) for device in ("cpu", "cuda")]
    explainers = [tl.Explainer(model, method, 4).fit(toys.tiles(30), 0) for model in models]
    on_cpu, on_cuda = (explainer.evaluate(toys.tiles(24, 1)).fidelity for explainer in explainers)
    assert on_cuda == pytest.approx(on_cpu, abs=0.1)


class SharedConvolution(nn.Module):
    """Folding its first batch norm would change the convolution's second use too."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 3, 2)
        self.first = nn.BatchNorm2d(3)
        self.second = nn.BatchNorm2d(3)
        self.relu = nn.ReLU()
        self.out = nn.Linear(3, 3)

    def forward(self, x):
        return self.out(self.relu(self.second(self.conv(self.first(self.conv(x))))).mean((2, 3)))


@pytest.mark.parametrize(
    "network, layers, norms_left",
    [(Awkward(), ["relu", "norm"], 0), (Awkward(False), ["relu", "norm"], 1), (SharedConvolution(), ["second"], 2)],
)
def test_folding_batch_norms_keeps_the_maps(network, layers, norms_left):
    model = tl.load_model(toys.fill(network), transform=toys.TRANSFORM, device="cpu")
    inputs = torch.stack([toys.TRANSFORM(picture) for picture in toys.tiles(3)])
    for layer in layers:
        model = model.at(layer)
        folded = model.folded
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as run:
            maps = folded.features(inputs)[0]
        torch.testing.assert_close(maps, model.features(inputs)[0])
        assert [event.name for event in run.events()].count("aten::batch_norm") == norms_left


def test_several_layers_of_one_pass_equal_their_own_cuts():
    model = tl.load_model(toys.fill(Awkward()), transform=toys.TRANSFORM, device="cpu")
    inputs = model.preprocess.probe
    layers = ["relu@1", "relu"]
    maps, _ = whole_maps(model, inputs, layers)
    for stop_early in False, True:
        seen = forward_with_features(model, inputs, layers, stop_early=stop_early)
        for layer in layers:
            torch.testing.assert_close(maps[layer], model.at(layer).features(inputs)[0])
            torch.testing.assert_close(seen.grids[layer], as_grid(maps[layer], are_tokens=False))
        assert seen.logits.shape == (2, 0 if stop_early else 3)
