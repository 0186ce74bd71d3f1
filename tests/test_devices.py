"""A GPU against the CPU, on networks that need no download. `make test-gpu` runs these, and fails without the GPU."""

import os

import numpy as np
import pytest
import shortcuts
import torch
import toys
from torch import nn
from torchvision.transforms import ToTensor

import trance_lib as tl
from trance_lib import attribution
from trance_lib.auditing.detect import backgrounds
from trance_lib.experiments.fitting import limit_images
from trance_lib.images import loader
from trance_lib.methods import METHODS
from trance_lib.models import extract

GPU = os.environ.get("TRANCE_TEST_DEVICE", "")
DEVICES = ("cpu", GPU)
TOLERANCE = 0.02  # cuDNN rounds to TF32.

pytestmark = [
    pytest.mark.skipif(not GPU, reason="needs a GPU: `make test-gpu` runs it"),
    pytest.mark.filterwarnings("ignore::trance_lib.reducers.FitWarning", "ignore:This audit is incomplete"),
]


@pytest.fixture(scope="module", autouse=True)
def small_dinov2():
    from transformers import Dinov2Config, Dinov2Model

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 168}
    network = toys.fill(Dinov2Model(Dinov2Config(**sizes, attn_implementation="eager"))).eval()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backgrounds, "_network", network.to)
        yield


def assert_close(on_cpu, on_gpu, tolerance=TOLERANCE):
    np.testing.assert_allclose(on_gpu, on_cpu, atol=tolerance * np.abs(on_cpu).max())


def small_model(device, **settings):
    return tl.load_model(toys.small_cnn(), transform=toys.TRANSFORM, class_names=toys.NAMES, device=device, **settings)


def marked_model(device, network):
    return tl.load_model(network, transform=ToTensor(), class_names=shortcuts.NAMES, device=device)


@pytest.mark.parametrize("method", METHODS)
def test_a_method_fits_as_well_and_its_file_explains_alike(method, tmp_path):
    """Two fits may end in different local minima, so the CPU gets the GPU's concepts from a file."""
    held = toys.tiles(20, seed=1)
    on_cpu, on_gpu = (
        tl.Explainer(small_model(device), limit_images(method, segment_images=4), 4).fit(
            toys.tiles(16), "red", background=toys.tiles(12, 5)
        )
        for device in DEVICES
    )
    assert on_gpu.evaluate(held).activation_error < on_cpu.evaluate(held).activation_error + 0.1
    on_gpu.save(tmp_path / "a.trance")
    loaded = tl.Explainer.load(tmp_path / "a.trance", small_model("cpu"))
    assert_close(loaded.predict(held), on_gpu.predict(held), 0.05)
    assert_close(loaded.explain(held[0]).contributions, on_gpu.explain(held[0]).contributions, 0.05)


@pytest.mark.parametrize("method", attribution.METHODS)
def test_a_heat_map(method):
    image = toys.TRANSFORM(toys.tiles(1)[0])
    budget = attribution.Budget(samples=100, superpixels=8, steps=16)
    on_cpu, on_gpu = (attribution.heat_map(method, small_model(device), image, 0, budget) for device in DEVICES)
    assert np.corrcoef(on_cpu.flatten(), on_gpu.flatten())[0, 1] > 0.7  # Some draw from the device's generator.


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_workers_feed_the_gpu(precision, tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "FORK_SECONDS", 0)
    monkeypatch.setattr(loader, "SPAWN_SECONDS", 0)
    folder = toys.write_tiles(tmp_path, 40)
    on_gpu = extract(small_model(GPU, batch_size=8, workers=2, precision=precision), folder)
    assert on_gpu.maps.device.type == torch.device(GPU).type
    assert_close(extract(small_model("cpu"), folder).logits.numpy(), on_gpu.logits.cpu().numpy())


def test_a_trace():
    first, _, *head = shortcuts.network()
    network = nn.Sequential(nn.Sequential(*first[:2], nn.AvgPool2d(4)), nn.AvgPool2d(2), nn.AvgPool2d(2), *head)
    misjudged = shortcuts.pictures(1, 1, marked=1, seed=5)[0]
    on_cpu, on_gpu = (
        tl.ConceptGraph(marked_model(device, network), n_concepts=6).fit(shortcuts.labelled(20, 16)).explain(misjudged)
        for device in DEVICES
    )
    assert_close(on_cpu.margin, on_gpu.margin)
    assert_close(on_cpu.nodes.effect.iloc[0], on_gpu.nodes.effect.iloc[0], 0.1)
    assert on_gpu.hidden.result.iloc[0] == on_cpu.hidden.result.iloc[0]


@pytest.fixture(scope="module")
def audits(tmp_path_factory):
    photos = shortcuts.write(tmp_path_factory.mktemp("photos"))
    return [tl.Audit(marked_model(device, shortcuts.network()), n_concepts=6).fit(photos) for device in DEVICES]


def test_an_audit_and_its_check(audits):
    on_cpu, on_gpu = audits
    assert on_gpu.findings.kind.tolist() == on_cpu.findings.kind.tolist()
    assert on_gpu.suspects.verdict[shortcuts.the_mark(on_gpu)] == "relied on"
    for reliance, expected in (12, "failed"), (0, "passed"):
        model = marked_model(GPU, shortcuts.network(reliance))
        assert on_gpu.check(model, [shortcuts.the_mark(on_gpu)]).result == expected


@pytest.mark.parametrize(("method", "options"), [("head", {}), ("tune", {"epochs": 1})])
def test_a_repair(audits, method, options):
    on_cpu, on_gpu = (audit.repair(shortcuts.the_mark(audit), method, **options) for audit in audits)
    assert on_gpu.verdict == on_cpu.verdict
    assert_close(on_cpu.table.after.dropna(), on_gpu.table.after.dropna(), 0.1)


def test_balancing():
    """Some green pictures have the mark and some red ones lack it, so there are four groups to balance."""
    red = shortcuts.pictures(0, 100, marked=80)
    green = shortcuts.pictures(1, 100, marked=20)
    images = [(each, "red") for each in red] + [(each, "green") for each in green]
    repairs = []
    for device in DEVICES:
        model = tl.load_model(
            shortcuts.network(classes=2), transform=ToTensor(), class_names=["red", "green"], device=device
        )
        audit = tl.Audit(model, n_concepts=4, budget=0).fit(images)
        repairs.append(audit.repair(audit.suspects.query("kind == 'mark'").index[0], "balance"))
    assert_close(repairs[0].table.after.dropna(), repairs[1].table.after.dropna(), 0.1)


def test_dinov2s_pass():
    inputs = [np.asarray(picture.resize((168, 168))) for picture in toys.tiles(20)]
    for on_cpu, on_gpu in zip(*(backgrounds.encode(inputs, torch.device(device)) for device in DEVICES)):
        assert_close(on_cpu, on_gpu)
