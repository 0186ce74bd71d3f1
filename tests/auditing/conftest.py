import pytest
import shortcuts

import trance_lib as tl


@pytest.fixture(scope="package")
def photos(tmp_path_factory):
    return shortcuts.write(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="package")
def audit(photos):
    return tl.Audit(shortcuts.split(shortcuts.network()), n_concepts=6).fit(photos)
