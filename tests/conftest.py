import pytest
import toys

import trance_lib as tl
from trance_lib.models.activations import extract


@pytest.fixture(scope="session")
def model():
    return toys.small_model()


@pytest.fixture(scope="session")
def fit(model):
    return extract(model, toys.tiles(30))


@pytest.fixture(scope="session")
def held(model):
    return extract(model, toys.tiles(24, seed=1))


@pytest.fixture(scope="session")
def resnet18():
    return tl.load_model("resnet18.a1_in1k", device="cpu")
