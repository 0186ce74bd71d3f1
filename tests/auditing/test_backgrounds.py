"""Backgrounds: each class gets its own detector, and only sound outlines are swapped.

A subject is a red square, whose outline is poor where it is faded. Most tests replace DINOv2 by an encoder of colours.
"""

import numpy as np
import pytest
import shortcuts
import torch
from PIL import Image

import trance_lib as tl
from trance_lib.auditing.data.labelled import labelled_images
from trance_lib.auditing.detect import backgrounds
from trance_lib.auditing.detect.backgrounds import (
    BOUNDARY_MARGIN,
    GRID_SIDE,
    MIN_STABILITY,
    SubjectSegmenter,
    stability,
)
from trance_lib.auditing.detect.scanning import scan_images
from trance_lib.auditing.detect.shortcuts import background_suspects
from trance_lib.auditing.intervene.edit_making import edit_of
from trance_lib.concepts import sample
from trance_lib.images.decoding import from_jpeg

SIDE = 96
BACKDROPS = {"green": (0, 140, 50), "blue": (0, 50, 140)}
RED, FADED = 240, 110


def scene(backdrop, redness, generator):
    pixels = np.array(backdrop) + generator.normal(0, 25, (12, 12, 1)) * (0, 1, 1)
    top, left = generator.integers(2, 5, 2)
    pixels[top : top + 6, left : left + 6] = redness, 60, 60
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize((SIDE, SIDE), Image.Resampling.NEAREST)


def scenes(n_faded_in_ten):
    """Gives the labelled pictures, and which of them are faded."""
    generator = np.random.default_rng(0)
    is_faded = np.arange(160) // 2 % 10 < n_faded_in_ten
    names = list(BACKDROPS) * 80
    pictures = [scene(BACKDROPS[name], FADED if faded else RED, generator) for name, faded in zip(names, is_faded)]
    return list(zip(pictures, names)), is_faded


@pytest.fixture
def colour_encoder(monkeypatch):
    """A token is its patch's redness, scaled so that a faded subject lies within the margin of the boundary."""

    def encode(inputs, device):
        redness = np.stack(inputs)[:, 7::14, 7::14, 0].reshape(len(inputs), -1) / RED
        return backgrounds.Encoded(6 * BOUNDARY_MARGIN * redness[..., None], redness, redness[:, :1])

    monkeypatch.setattr(backgrounds, "encode", encode)


def audited(images):
    """Gives the audit of a network that goes by the backdrop's colour, and the number of a background."""
    audit = tl.Audit(shortcuts.split(shortcuts.network(0)), n_concepts=4, budget=0).fit(images)
    return audit, audit.suspects.query("kind == 'background'").index[0]


def test_stability_is_high_only_for_a_clear_subject_on_a_clear_background():
    def square(inside, outside):
        return np.pad(np.full((6, 6), inside, np.float32), 3, constant_values=outside)

    assert stability(square(10, -10)) > 0.8
    assert stability(square(1, -10)) < 0.1  # The subject is in doubt.
    assert stability(square(10, 10)) == 0  # There is no background.
    assert stability(square(-10, -10)) == 0
    assert stability(np.random.default_rng(0).normal(0, 4, (GRID_SIDE, GRID_SIDE)).astype("f")) < MIN_STABILITY


def test_an_outline_holds_what_its_subject_encloses(colour_encoder):
    pictures = [picture for picture, _ in scenes(0)[0][:8]]
    ring = Image.new("RGB", (SIDE, SIDE), BACKDROPS["green"])
    ring.paste((RED, 60, 60), (16, 16, 80, 80))
    ring.paste(BACKDROPS["green"], (32, 32, 64, 64))
    mask = SubjectSegmenter.of(pictures).mask(ring)
    assert mask[18:78, 18:78].all()
    assert not mask[:8].any()


def test_the_check_ignores_the_scale_of_a_saved_direction(colour_encoder):
    """Audits of version 2 hold a discriminant whose scores are large even where its outlines are poor."""
    images, is_faded = scenes(3)
    pictures = [picture for picture, _ in images[:40]]
    fitted = SubjectSegmenter.of(pictures)
    scaled = SubjectSegmenter(100 * fitted.direction, 100 * fitted.offset)
    assert scaled.are_sound(pictures).tolist() == (~is_faded[:40]).tolist()


def test_each_picture_is_encoded_once(colour_encoder, monkeypatch):
    counts = []
    encode = backgrounds.encode
    monkeypatch.setattr(backgrounds, "encode", lambda *given: (counts.append(len(given[0])), encode(*given))[1])
    pictures = [picture for picture, _ in scenes(0)[0][:12]]
    subjects = SubjectSegmenter.of(pictures[:8])
    subjects.are_sound(pictures)
    subjects.mask(pictures[-1])
    assert counts == [8, 4]


def test_poor_outlines_are_neither_swapped_nor_made_into_backdrops(colour_encoder):
    images, is_faded = scenes(3)
    audit, number = audited(images)
    assert audit.test(number).verdict[number] == "relied on"

    suspect = audit.result.suspects[number]
    swap = edit_of(audit.result.scan, audit.result.reader, suspect, 0)
    assert swap.suits(audit.result.reader.content, np.arange(len(images))).tolist() == (~is_faded).tolist()
    assert not is_faded[np.array(swap.origins)].any()
    assert not is_faded[suspect.test.paste.images].any()
    assert not is_faded[suspect.test.hide.images].any()
    assert not audit.result.scan.held[np.array(swap.origins)[len(swap.donors) :]].any()
    backdrops = [np.asarray(from_jpeg(each)) for donor in swap.donors + swap.spare for each in donor[:2]]
    assert np.max(backdrops, axis=(0, 1, 2))[0] < FADED / 2


def test_a_background_is_not_tested_where_most_outlines_are_poor(colour_encoder):
    audit, number = audited(scenes(7)[0])
    row = audit.test(number).loc[number]
    assert row.verdict == "not tested"
    assert "could be outlined reliably in only" in row.note
    assert "background" not in set(audit.findings.kind)


@pytest.mark.parametrize("n_unreadable", [0, 10])
def test_each_class_gets_its_own_detector_when_the_sample_lacks_some(monkeypatch, tmp_path, n_unreadable):
    """Five classes have a backdrop in a channel each, and the sample has room for three images."""
    monkeypatch.setattr(sample, "images_that_fit", lambda bytes_an_image: 3)
    names = list("abcde")
    colours = np.array([(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (0, 1, 1)])
    generator = np.random.default_rng(0)
    for name, colour in zip(names, colours):
        (tmp_path / name).mkdir()
        for i in range(24):
            pixels = 20 + 180 * colour + generator.integers(0, 20, (SIDE, SIDE, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / name / f"{i}.png")
    for path in sorted((tmp_path / "c").iterdir())[:n_unreadable]:
        path.write_bytes(path.read_bytes()[:2000])
    network = shortcuts.network(0)
    network[-1] = torch.nn.Linear(4, len(names))
    model = shortcuts.split(network, names)

    scan, _ = scan_images(model, labelled_images(model.classes, tmp_path, None, 0, {}), None, 2, 0, {})
    suspects = background_suspects(scan)
    assert [suspect.label for suspect in suspects] == [0, 1, 2, 3, 4]
    for suspect in suspects:
        assert scan.labels[scan.strengths[:, suspect.concept].argmax()] == suspect.label
        assert suspect.carried(scan)[scan.labels == suspect.label].all()


@pytest.mark.full
def test_dinov2_outlines_things_and_rejects_pictures_that_have_no_subject():
    monuments = [each.convert("RGB") for each in tl.load_images(tl.bundled.MONUMENTS)[:32]]
    subjects = SubjectSegmenter.of(monuments)
    noise = np.random.default_rng(0).integers(0, 256, (4, SIDE, SIDE, 3), np.uint8)
    empty = [Image.new("RGB", (SIDE, SIDE), "skyblue"), *map(Image.fromarray, noise)]
    assert subjects.are_sound(monuments).mean() >= 0.5
    assert not subjects.are_sound(empty).any()
