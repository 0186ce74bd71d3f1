"""Patients that belong on one side of a split, and outlines of the subjects."""

import numpy as np
import pandas as pd
import pytest
import shortcuts
from augmentations import recompressed
from PIL import Image

import trance_lib as tl
from trance_lib.auditing.data.masks import GivenMasks, find_masks
from trance_lib.auditing.detect import backgrounds
from trance_lib.auditing.intervene.edits import UserEdit
from trance_lib.cli import main

SOUND = shortcuts.split(shortcuts.network(reliance=0))
pytestmark = pytest.mark.filterwarnings("ignore:Left out", "ignore:This audit is incomplete")


def audit_of(images, held_out=None, **options):
    return tl.Audit(SOUND, n_concepts=2, budget=0).fit(images, held_out, **options)


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    """Twenty patients with four images each. The last image is a copy of the first, under another patient."""
    folder = tmp_path_factory.mktemp("visits")
    images = shortcuts.labelled(40, 0)
    images[39] = recompressed(images[0][0]), "red"
    for i, (picture, _) in enumerate(images):
        picture.save(folder / f"{i}.png")
    patients = [f"P{i // 4}" if i % 2 else f"p{i // 4} " for i in range(80)]
    return pd.DataFrame(
        {
            "path": [str(folder / f"{i}.png") for i in range(80)],
            "label": [label for _, label in images],
            "patient": patients,
        }
    )


def test_our_split_parts_no_patient(visits):
    audit = audit_of(visits, keep_together="patient")
    held = audit.images.held_out
    assert held.groupby(np.arange(80) // 4).nunique().max() == 1
    assert 16 <= held.sum() <= 24
    assert audit.findings.empty


def test_patients_on_both_sides_are_a_leak_that_the_clean_split_mends(visits, tmp_path):
    leaky = visits.assign(split=["val" if i % 8 == 1 or 24 <= i < 36 else "train" for i in range(80)])
    audit = audit_of(leaky, keep_together="patient")
    (text,) = audit.findings.query("kind == 'leak'").text
    assert text.startswith("8 of the 20 held-out images have the same “patient”")
    audit.save(tmp_path / "a.audit")
    clean = tl.Audit.load(tmp_path / "a.audit", with_model=False).clean_split()
    assert clean[["path", "label"]].equals(visits[["path", "label"]])
    assert clean.cluster.nunique() == 19
    assert clean.cluster[0] == clean.cluster[36]
    assert clean.groupby("cluster").split.nunique().max() == 1
    assert set(clean.split[24:36]) == {"val"}
    assert audit_of(clean.assign(patient=visits.patient), keep_together="patient").findings.empty


def test_a_column_that_cannot_keep_images_together_is_refused(visits):
    with pytest.raises(ValueError, match="Did you mean 'patient'"):
        audit_of(visits, keep_together="patint")
    with pytest.raises(ValueError, match="too few values"):
        audit_of(visits, keep_together="label")
    with pytest.raises(ValueError, match="No held-out image has a “patient”"):
        audit_of(visits, shortcuts.labelled(10, 0, seed=1), keep_together="patient")


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """A red square on a backdrop of its class's colour. The classes' files have the same names."""
    folder = tmp_path_factory.mktemp("scenes")
    generator = np.random.default_rng(0)
    for name, colour in {"green": (0, 140, 50), "blue": (0, 50, 140)}.items():
        for part in "images", "masks":
            (folder / part / name).mkdir(parents=True)
        for i in range(50):
            pixels = np.array(colour) + generator.normal(0, 25, (12, 16, 1)) * (0, 1, 1)
            mask = np.zeros((12, 16), np.uint8)
            top, left = generator.integers(2, 5, 2)
            mask[top : top + 6, left : left + 6] = 1
            pixels[mask > 0] = 240, 60, 60
            for part, values in {f"images/{name}/{i}.jpg": pixels, f"masks/{name}/{i}_mask.png": mask}.items():
                picture = Image.fromarray(values.clip(0, 255).astype(np.uint8))
                picture.resize((128, 96), Image.Resampling.NEAREST).save(folder / part)
    return folder


def test_backgrounds_are_swapped_along_the_given_masks(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(backgrounds, "_network", lambda _: pytest.fail("DINOv2 was asked for an outline"))
    monkeypatch.setattr("trance_lib.auditing.detect.shortcuts._look_suspects", lambda *_: [])  # A tint would do too.
    audit = audit_of(scenes / "images", masks=scenes / "masks")
    (number,) = audit.suspects.query("kind == 'background'").index  # Two classes' backgrounds are one fact.
    assert audit.test(number).verdict[number] == "relied on"
    audit.save(tmp_path / "a.audit", pictures=False)
    loaded = tl.Audit.load(tmp_path / "a.audit", SOUND, image_folder=scenes / "images")
    assert loaded.check(SOUND, number).result == "failed"

    picture = Image.open(scenes / "images/blue/7.jpg")
    truth = np.asarray(Image.open(scenes / "masks/blue/7_mask.png")) > 0
    assert np.mean(loaded.result.scan.masks.mask(picture) == truth) > 0.99
    assert not loaded.result.scan.masks.are_sound([picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)]).any()
    with pytest.raises(ValueError, match="would replace the input"):
        audit.save(scenes / "masks/blue/7_mask.png")


def test_masks_that_cannot_be_matched_or_used_are_named(scenes, tmp_path):
    images = tl.load_images(scenes / "images")
    with pytest.raises(ValueError, match="2 images have the name of"):
        find_masks(images, scenes / "masks" / "blue")
    with pytest.raises(ValueError, match="an audited image, and not a mask"):
        find_masks(images, scenes / "images")
    with pytest.raises(ValueError, match="No mask in"):
        find_masks(images, tl.bundled.MONUMENTS)
    Image.new("L", (128, 96)).save(tmp_path / "0.png")
    Image.open(scenes / "masks/blue/1_mask.png").rotate(90, expand=True).save(tmp_path / "1.png")
    blue = tl.load_images(scenes / "images" / "blue")
    left_out = {}
    assert not len(GivenMasks.read(blue, find_masks(blue, tmp_path), left_out).images)
    for reason, words in zip(left_out.values(), ["no subject", "other proportions", "48 images have no"], strict=True):
        assert words in reason


def test_the_control_of_a_grey_picture_stays_grey_and_is_as_large_as_the_edit():
    scan = Image.fromarray(np.random.default_rng(0).integers(0, 160, (32, 32), np.uint8)).convert("RGB")
    pair = UserEdit(lambda picture: picture.point(lambda level: level + 10)).add(scan, 0)
    change = np.asarray(pair.control, float) - np.asarray(scan)
    assert np.ptp(np.asarray(pair.control), axis=2).max() == 0
    assert np.sqrt(np.square(change).mean()) == pytest.approx(10, abs=1)
    assert abs(change.mean()) < 1


def test_the_command_writes_the_clean_split_and_takes_a_folder_of_examples(visits, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    visits.to_csv("visits.csv", index=False)
    (tmp_path / "squares").mkdir()
    for i, picture in enumerate(shortcuts.pictures(0, 4, 4, seed=3) + shortcuts.pictures(1, 4, 4, seed=3)):
        picture.save(f"squares/{i}.png")
    (tmp_path / "own.py").write_text(
        "import shortcuts\ndef build():\n    return shortcuts.split(shortcuts.network())\n"
    )
    command = "audit visits.csv --model own.py:build --concepts 2 --budget 0 --no-suggest-names --keep-together patient"
    assert main([*command.split(), "--clean-split", "visits.csv"]) != 0
    assert "would replace the input" in capsys.readouterr().err
    assert main([*command.split(), "--clean-split", "clean.csv", "--concept", "square", "squares"]) == 0
    assert "Your concept “square” is suspect" in capsys.readouterr().out
    audit = tl.Audit.load("audit.audit", with_model=False)
    pd.testing.assert_frame_equal(pd.read_csv("clean.csv"), audit.clean_split(), check_dtype=False)
    assert audit.carriers("square").empty
