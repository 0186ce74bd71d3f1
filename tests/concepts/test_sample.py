"""A fit on more images than are kept in memory."""

import gc

import numpy as np
import pytest
import toys

import trance_lib as tl
from trance_lib.concepts import sample
from trance_lib.models.activations import Activations, extract


@pytest.fixture(autouse=True)
def little_room(monkeypatch):
    monkeypatch.setattr(sample, "MAX_BYTES_KEPT", 0)


class Fitted:
    """A reducer that learns nothing more, so that only the pass over the images can differ."""

    def __init__(self, reducer):
        self.encode = reducer.encode
        self.decode = reducer.decode

    def fit(self, rows, context):
        self.rows_seen = len(rows)


@pytest.mark.parametrize("seed", range(3))
def test_streaming_finds_what_a_fit_in_memory_finds(model, fit, seed, monkeypatch):
    reducer = Fitted(tl.Explainer(model, "ice-nmf", 4).fit(fit, 0).reducer)
    images = toys.tiles(70, seed)
    streamed = tl.Explainer(model, reducer, seed=seed).fit(images, 0)
    assert reducer.rows_seen == sample.MIN_IMAGES_KEPT * 16
    monkeypatch.setattr(sample, "MAX_BYTES_KEPT", 2**30)
    whole = tl.Explainer(model, reducer, seed=seed).fit(images, 0)
    assert reducer.rows_seen == 70 * 16

    np.testing.assert_allclose(streamed.importance, whole.importance, rtol=1e-3, atol=1e-6)
    np.testing.assert_allclose(streamed.fitted.mean_row, extract(model, images).rows.mean(0), rtol=1e-4)
    for ours, theirs in zip(streamed.galleries, whole.galleries):
        assert [example.image for example in ours.prototypes] == [example.image for example in theirs.prototypes]
    assert streamed.evaluate(images).images_fitted_on == 70


def test_the_sample_follows_the_seed(model):
    images = toys.tiles(60)
    first, again, other = (sample.ImageSample.of(model, images, seed).positions for seed in (0, 0, 1))
    assert sorted(first) == list(range(60))
    assert list(first) == list(again) != list(other)


def test_each_image_is_run_once_and_few_are_held_at_a_time(monkeypatch):
    model = tl.load_model(toys.small_cnn(), transform=toys.TRANSFORM, batch_size=8)
    run = []
    held = []
    features = model.features

    def counted(inputs):
        run.append(len(inputs))
        held.append(sum(len(item) for item in gc.get_objects() if type(item) is Activations and item.model is model))
        return features(inputs)

    monkeypatch.setattr(model, "features", counted)
    tl.Explainer(model, "aligned-nmf", 4).fit(toys.tiles(120), 0)
    assert sum(run) == 120
    assert max(held) <= sample.MIN_IMAGES_KEPT + 16
