"""Whatever a network returns, its logits are what is explained; what cannot be explained says why."""

import numpy as np
import pytest
import torch
import toys
from PIL import Image
from torch import nn
from torch.ao.quantization import quantize_dynamic
from torchvision import transforms

import trance_lib as tl
from trance_lib.models import extract

IMAGES = toys.tiles(8)
INPUTS = torch.stack([toys.TRANSFORM(image) for image in IMAGES])
LOGITS = toys.small_cnn()(INPUTS).detach()


class Ending(nn.Module):
    """The small network, with `end` deciding what to return of its embedding and its logits."""

    def __init__(self, end, traceable=True):
        super().__init__()
        self.body = toys.small_cnn()[:3]
        self.out = toys.small_cnn()[3]
        self.end = end
        self.traceable = traceable

    def forward(self, x):
        if not self.traceable and x.sum() == float("inf"):
            raise ValueError
        embedding = self.body(x)
        return self.end(embedding, self.out(embedding))


def load(network, **options):
    return tl.load_model(network, **{"transform": toys.TRANSFORM, "device": "cpu"} | options)


def assert_explains_the_logits(model):
    explainer = tl.Explainer(model, "ice-pca", 24).fit(IMAGES, 1)
    np.testing.assert_allclose(explainer.predict(IMAGES[0]), LOGITS[:1], atol=1e-3)
    result = explainer.explain(IMAGES[2])
    assert result.baseline + result.contributions.sum() == pytest.approx(LOGITS[2, 1].item(), abs=1e-3)


@pytest.mark.parametrize("traceable", [True, False])
@pytest.mark.parametrize(
    ("end", "said"),
    [
        (lambda _, y: y.softmax(1), "softmax"),
        (lambda _, y: nn.functional.log_softmax(y, dim=1), "log-softmax"),
        (lambda _, y: torch.sigmoid(y).squeeze(), "sigmoid"),
        (lambda x, y: (x, torch.softmax(input=y, dim=1)), "softmax"),
    ],
)
def test_a_final_softmax_or_sigmoid_is_stepped_over(end, said, traceable):
    with pytest.warns(UserWarning, match=f"ends in a {said}. The logits before"):
        model = load(Ending(end, traceable))
    assert_explains_the_logits(model)
    expected = LOGITS.sigmoid() if said == "sigmoid" else LOGITS.softmax(1)
    table = tl.ConceptDictionary(model, n_concepts=2).fit(IMAGES).scores(IMAGES)
    np.testing.assert_allclose(table.probability, expected.amax(1), atol=1e-5)


@pytest.mark.parametrize("whole", [1, 100])
def test_a_softmax_that_is_spelt_out_is_read_as_log_probabilities(whole):
    with pytest.warns(UserWarning, match="gives probabilities"):
        model = load(Ending(lambda _, y: whole * y.exp() / y.exp().sum(1, keepdim=True)))
    torch.testing.assert_close(extract(model, IMAGES).logits, LOGITS.log_softmax(1) + np.log(whole))


def test_logits_that_depend_on_the_batch_are_refused_and_the_remedy_works():
    def normalised(tracked):
        return nn.Sequential(nn.BatchNorm2d(3, track_running_stats=tracked), *toys.small_cnn())

    with pytest.raises(ValueError, match="depend on the other images in its batch.*update_bn"):
        load(normalised(False))
    network = normalised(True)
    torch.optim.swa_utils.update_bn([INPUTS], network)
    model = load(network)
    torch.testing.assert_close(extract(model, IMAGES[:1]).logits, extract(model, IMAGES).logits[:1])


def test_the_first_of_two_heads_is_not_guessed_to_be_the_logits():
    network = Ending(lambda x, y: (2 * x[:, :3], y))
    with pytest.raises(ValueError, match="several outputs.*output="):
        load(network)
    assert_explains_the_logits(load(network, output=1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "end",
    [
        lambda x, y: (x, y),
        lambda x, y: [y, x],
        lambda x, y: (y, y.softmax(1)),
        lambda x, y: {"features": x, "scores": y},
        lambda x, y: {"other": 2 * x, "logits": y},
        lambda _, y: y.squeeze(),
    ],
)
def test_the_logits_are_found_among_the_outputs(end):
    assert_explains_the_logits(load(Ending(end)))


def test_where_it_cannot_be_told_there_is_a_way_to_choose():
    network = Ending(lambda x, y: (nn.functional.normalize(x), y))
    with pytest.raises(ValueError, match="0 has 24 numbers, 1 has 3 numbers.*output="):
        load(network)
    assert_explains_the_logits(load(network, output=1))
    assert_explains_the_logits(load(network, class_names=toys.NAMES))


@pytest.mark.parametrize(
    "names",
    [{"blue": 2, "red": 0, "green": 1}, {2: "blue", 0: "red", 1: "green"}, {"1": "green", "0": "red", "2": "blue"}],
)
def test_a_mapping_of_class_names_says_what_it_says(names):
    assert load(toys.small_cnn(), class_names=names).class_names == toys.NAMES


@pytest.mark.parametrize("names", [{"a": 1, "b": 2, "c": 3}, {"a": 0, "b": 0, "c": 1}, {"a", "b", "c"}, "abc"])
def test_class_names_with_no_clear_order_are_refused(names):
    with pytest.raises(ValueError, match="class_names must"):
        load(toys.small_cnn(), class_names=names)


def test_a_bgr_input_is_drawn_as_the_picture_given():
    bgr = transforms.Compose([toys.TRANSFORM, lambda x: x.flip(0), transforms.Normalize([0.1, 0.2, 0.3], [1, 2, 3])])
    images = extract(load(toys.small_cnn(), transform=bgr), IMAGES)
    np.testing.assert_array_equal(images.picture(0), IMAGES[0])
    np.testing.assert_array_equal(images.photos[0].thumbnail, IMAGES[0])
    preprocess = images.model.preprocess
    torch.testing.assert_close(preprocess.from_pixels(preprocess.to_pixels(images.inputs())), images.inputs())


@pytest.mark.parametrize("mode", ["HSV", "YCbCr"])
def test_so_is_one_in_another_colour_space(mode):
    images = extract(load(toys.small_cnn(), transform=lambda image: toys.TRANSFORM(image.convert(mode))), IMAGES)
    np.testing.assert_array_equal(images.picture(0), IMAGES[0])


def test_depth_is_not_taken_for_transparency(tmp_path):
    network = toys.fill(nn.Sequential(nn.Conv2d(4, 8, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(128, 2)))
    pixels = np.dstack([IMAGES[0], np.asarray(IMAGES[1])[..., 0]])
    Image.fromarray(pixels).save(tmp_path / "rgbd.png")
    model = load(network, transform=lambda image: transforms.functional.to_tensor(image.convert("RGBA"))[:, :32, :32])
    own = network(torch.tensor(pixels).permute(2, 0, 1)[None] / 255)
    torch.testing.assert_close(extract(model, tmp_path).logits, own)
    with pytest.raises(ValueError, match="for other channels, pass tensors"):
        load(network)


@pytest.mark.parametrize("method", ["aligned-nmf", "face", "trance"])
@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")])
@pytest.mark.filterwarnings("ignore:The VAE")
def test_the_callers_mode_changes_nothing(mode, method):
    def run():
        explainer = tl.Explainer(load(toys.small_cnn(), layer="0.1"), method, 3).fit(IMAGES[:3], 0)
        return explainer.explain(INPUTS[5].clone()).contributions

    with mode():
        inside = run()
    np.testing.assert_allclose(inside, run(), atol=1e-5)


class Frozen(Ending):
    def forward(self, x):
        if not self.traceable and x.sum() == float("inf"):
            raise ValueError
        with torch.no_grad():
            embedding = self.body(x)
        return self.out(embedding)


class TwoInputs(Ending):
    def forward(self, x, age):
        return super().forward(x) + age


def test_a_compiled_module_and_a_backbone_under_no_grad_work():
    assert_explains_the_logits(load(torch.compile(toys.small_cnn(), backend="eager")))
    assert_explains_the_logits(load(Frozen(None)))


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:.*quantiz")
@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: assert_explains_the_logits(load(Frozen(None, traceable=False))), "forward uses no_grad or detach"),
        (lambda: assert_explains_the_logits(load(quantize_dynamic(toys.small_cnn()))), "is quantised"),
        (lambda: load(Ending(lambda _, y: y.argmax(1))), "its decisions, and no logits"),
        (lambda: load(Ending(lambda _, y: y * torch.nan)), "gives NaN"),
        (lambda: load(torch.jit.script(toys.small_cnn())), "TorchScript"),
        (lambda: load(TwoInputs(lambda _, y: y)), "more than one input.*age"),
        (lambda: load(toys.small_cnn(), batch_size=0), "batch_size must be a whole number, 1 or more"),
        (lambda: load(toys.small_cnn(), workers=-1), "workers must be a whole number, 0 or more"),
        (lambda: load(toys.small_cnn(), precision="half"), "bfloat16"),
        (lambda: tl.load_model("convnextv2_atto.fcmae"), "no classifier"),
    ],
)
def test_what_cannot_work_gives_its_true_cause(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


def test_a_gpu_that_is_full_or_too_old_is_named(monkeypatch):
    def failing(error):
        def fail(*_, **__):
            raise error

        return fail

    with pytest.raises(ValueError, match="GPU is out of memory"):
        load(Ending(failing(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB"))))
    monkeypatch.setattr(torch, "ones", failing(RuntimeError("CUDA error: no kernel image is available")))
    with pytest.raises(ValueError, match="too old for this build"):
        load(toys.small_cnn(), device="cuda")
