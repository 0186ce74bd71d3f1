import numpy as np
import pytest
import torch
import toys
from PIL import Image

import trance_lib as tl
from trance_lib.concepts.samplers import Patches, Segments
from trance_lib.concepts.subconcepts import split_concept
from trance_lib.importance.sobol import exact_indices, halton_indices, sampled_indices
from trance_lib.models.activations import extract


def test_sobol_in_closed_form_and_by_sampling_agree(model, fit):
    explainer = tl.Explainer(model, "craft", 5).fit(fit[:6], "red")
    bottleneck = explainer.bottleneck
    codes = explainer.bottleneck.encode(fit[:6])
    sampled = torch.stack([sampled_indices(bottleneck, fit[i], codes[i], designs=256) for i in range(6)]).cpu()
    np.testing.assert_allclose(sampled.mean(0), explainer.importance, atol=0.01)
    contributions = torch.tensor(explainer.explain(fit[0]).contributions)
    np.testing.assert_allclose(sampled[0], exact_indices(contributions), atol=0.02)


def test_sampling_favours_no_concept_and_sees_interactions(fit):
    class Product:
        def logits(self, image, codes):
            return codes[:, 0, :2].prod(-1, keepdim=True)

        def score(self, logits):
            return logits[:, 0]

    # For x₁·x₂ on the unit square each total index is (1/36) / (7/144).
    indices = sampled_indices(Product(), fit[0], torch.ones(1, 3), 1024)
    np.testing.assert_allclose(indices, [4 / 7, 4 / 7, 0], atol=0.01)


def test_tcav_finds_the_colour_that_the_logit_reads():
    flat = [Image.new("RGB", (32, 32), colour) for colour in ("red", "blue", "lime")]
    explainer = tl.Explainer(toys.colour_model(), "ace", 3).fit(flat * 2, "red", background=toys.tiles(60))
    red, _, blue = explainer.concept_vectors[:, ::4].argmax(0)
    table = explainer.concepts()
    assert (table.tcav[red], table.tcav[blue]) == (1, 0)
    assert table.p_value[red] < 0.01
    assert table.index[0] == red


def test_patches_are_crafts_sixteen():
    image = torch.rand(3, 224, 224)
    expected = torch.nn.functional.unfold(image[None], 64, stride=51)[0].T.reshape(-1, 3, 64, 64)
    assert torch.equal(Patches(resized=False).pieces(None, image), expected)
    assert Patches(resized=True).pieces(None, image).shape == (16, 3, 224, 224)


def test_segments_lie_alone_on_grey(model):
    pixels = np.zeros((32, 32, 3), np.uint8)
    pixels[np.tril_indices(32)] = 255, 0, 0
    pieces = Segments(scales=(4,)).pieces(model, toys.TRANSFORM(Image.fromarray(pixels)))
    assert pieces.shape[1:] == (3, 32, 32)
    assert torch.isclose(pieces, torch.tensor(117 / 255)).all(1).any()


def test_a_concept_splits_at_an_earlier_layer(model, fit):
    explainer = tl.Explainer(model, "craft", 3).fit(fit, 0)
    parts = split_concept(explainer, fit, concept=1, layer="0.1", count=2)
    assert parts.codes.shape == (12, 2)
    assert parts.vectors.shape == (2, 12)
    strength = explainer.reducer.encode(extract(model, parts.patches).maps.mean((2, 3)))[:, 1]
    usual = explainer.reducer.encode(Patches(resized=True)(fit, 0)[0])[:, 1]
    assert strength.min() > usual.quantile(0.8)
    with pytest.raises(ValueError, match="earlier layer"):
        split_concept(explainer, fit, 1, "0")


def test_the_published_estimate_favours_the_first_concept_until_it_has_many_points():
    equal = torch.ones(1, 25)
    few = halton_indices(equal)[0]
    assert few[0] > 10 * few[-1]
    contributions = torch.tensor([[1.0, -2.0, 3.0]])
    torch.testing.assert_close(halton_indices(contributions, 4096), exact_indices(contributions), atol=0.01, rtol=0)
