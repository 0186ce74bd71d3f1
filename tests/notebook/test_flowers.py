"""The bundled flowers, and how the notebooks split them."""

import pandas as pd

from trance_lib import bundled, notebook


def test_every_photograph_has_its_credit_and_they_fit_in_10_mb():
    files = sorted(bundled.FLOWERS.glob("*/*"))
    credits = pd.read_csv(bundled.FLOWERS / "CREDITS.csv")
    assert sorted(bundled.FLOWERS / name for name in credits.file) == files
    assert credits.notna().all(axis=None)
    assert set(credits.licence) == {"CC BY 2.0"}
    assert sum(path.stat().st_size for path in files) < 10e6


def test_five_classes_hold_no_image_twice_and_each_comes_from_its_own_folder():
    fit, held = notebook.five_classes(None, "daisy", 20, 5, seed=0)
    assert list(fit) == list(held) == ["daisy", "dandelion", "rose", "sunflower", "tulip"]
    for name in fit:
        paths = fit[name].paths + held[name].paths
        assert len(set(paths)) == 25
        assert {path.parent.name for path in paths} == {name}


def test_a_folder_of_the_readers_takes_the_place_of_the_daisies():
    fit, _ = notebook.five_classes(str(bundled.MONUMENTS), "castle", 20, 5, seed=0)
    assert list(fit)[:2] == ["castle", "dandelion"]
    assert fit["castle"].paths[0].parent == bundled.MONUMENTS
