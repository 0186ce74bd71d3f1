"""Findings about the data, each planted so that the answer is known."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import shortcuts
from augmentations import recompressed
from PIL import ImageOps
from scipy.stats import binomtest

import trance_lib as tl
from trance_lib.auditing.data.labelled import MAX_CLASSES, MAX_IMAGES
from trance_lib.auditing.quality.groups import MAX_GROUPS, group_findings

SOUND = shortcuts.split(shortcuts.network(reliance=0))
pytestmark = pytest.mark.filterwarnings("ignore:Left out")


def audit_of(images, held_out=None, model=SOUND, **options):
    return tl.Audit(model, n_concepts=4, budget=0).fit(images, held_out, **options)


def test_a_leak_gives_the_accuracy_with_and_without_it(tmp_path):
    training, new = shortcuts.labelled(30, 0), shortcuts.labelled(10, 0, seed=1)
    new[:2] = [(picture, "green") for picture, _ in new[:2]]
    leaked = [(picture.copy(), label) for picture, label in training[:4]] + [
        (recompressed(p), y) for p, y in training[-6:]
    ]
    audit = audit_of(training, new + leaked)
    (text,) = audit.findings.query("kind == 'leak'").text
    assert text.startswith("10 of the 30 held-out")
    assert "(4 exact)" in text
    assert "93% of the 30 with them, and 90% without" in text
    assert sorted(audit.images_of(0).index) == [0, 1, 2, 3, *range(54, 60)]
    assert audit.result.scan.held.sum() == 20
    audit.save(tmp_path / "a.audit")
    pd.testing.assert_frame_equal(tl.Audit.load(tmp_path / "a.audit", SOUND).findings, audit.findings)
    assert audit_of(training, new).findings.empty


def test_each_of_several_augmented_copies_leaks_once():
    training = shortcuts.labelled(30, 0)
    picture, label = training[0]
    copies = [(ImageOps.mirror(picture), label), (ImageOps.flip(picture), label), (recompressed(picture), label)]
    audit = audit_of(training, shortcuts.labelled(10, 0, seed=1) + copies)
    (text,) = audit.findings.query("kind == 'leak'").text
    assert text.startswith("3 of the 23 held-out")


def test_copies_under_two_labels():
    images = shortcuts.labelled(20, 0)
    audit = audit_of([*images, (images[0][0].copy(), "green"), (recompressed(images[1][0]), "green")])
    assert audit.findings.text[0].startswith("2 pictures are there twice")
    assert len(audit.images_of(0)) == 2


def test_flipped_labels_are_listed():
    images = shortcuts.labelled(60, 0)
    audit = audit_of([(picture, "green" if i < 5 else label) for i, (picture, label) in enumerate(images)])
    assert list(audit.findings.kind) == ["label"]
    assert sorted(audit.images_of(0).index) == [0, 1, 2, 3, 4]


def flipped(count):
    images = shortcuts.labelled(100, 0)
    other = {"red": "green", "green": "red"}
    return [(picture, other[label] if i % 100 < count else label) for i, (picture, label) in enumerate(images)]


def test_the_more_labels_are_wrong_the_more_severe_is_the_finding():
    severities = []
    for count in 5, 20, 35:
        (finding,) = [each for each in audit_of(flipped(count)).result.findings() if each.kind == "label"]
        assert "probably mislabelled" in finding.text
        assert sum(each.image % 100 < count for each in finding.images) >= 0.8 * 2 * count
        severities.append(finding.severity)
    assert severities[0] < severities[1] < severities[2]


def test_many_wrong_labels_that_cannot_be_picked_out_are_still_a_finding(monkeypatch):
    monkeypatch.setattr("trance_lib.auditing.quality.faults.mislabelled", lambda *_: [])
    (text,) = audit_of(flipped(35)).findings.query("kind == 'label'").text
    assert text.startswith("The model and the labels disagree on 70 images (35%).")


def test_labels_that_were_not_judged_are_said_to_be(monkeypatch):
    monkeypatch.setattr("trance_lib.auditing.quality.mislabelled.MAX_PROBABILITIES", 100)
    images = [(picture, "green" if i < 5 else label) for i, (picture, label) in enumerate(shortcuts.labelled(60, 0))]
    audit = audit_of(images)
    assert audit.findings.empty
    assert "Wrong labels were not sought" in audit.page()


@pytest.mark.filterwarnings("ignore:The model")
def test_a_weak_class_says_what_it_is_taken_for():
    network = shortcuts.network(reliance=0)
    network[-1].bias.data[2], network[-1].bias.data[0] = 6, 6
    audit = audit_of(shortcuts.labelled(30, 0), model=shortcuts.split(network))
    (row,) = audit.findings.query("kind == 'weak class'").itertuples()
    wrong = audit.images_of(row.Index)
    assert row[2] == "green"
    assert f"“{wrong.predicted.mode()[0]}”" in row.text
    assert set(wrong.label) == {"green"}


@pytest.fixture(scope="module")
def table(photos):
    files = sorted(photos.glob("red/*")) + sorted(photos.glob("green/*"))
    hospital = ["north" if "marked" in file.name else "south" for file in files]
    columns = {"label": [file.parent.name for file in files], "hospital": hospital, "day": [i % 3 for i in range(120)]}
    return pd.DataFrame({"path": files, **columns})


def test_a_group_that_gives_the_label_away_with_its_suspect(table):
    audit = tl.Audit(shortcuts.split(shortcuts.network()), n_concepts=6).fit(table, groups=["hospital", "day"])
    mark, groups = shortcuts.the_mark(audit), audit.groups
    (text,) = audit.findings.query("kind == 'group'").text
    assert "“hospital” gives the label away" in text
    assert mark in groups.suspects["hospital", "north", "red"]
    assert groups.predicts["hospital"].min() == pytest.approx(0.8)
    assert groups.predicts["day"].max() < 0.1
    assert not any(groups.suspects["day"])
    assert "north" in audit.repair(mark).report()
    assert "north" in audit.check(SOUND).report()


def test_a_group_that_the_model_fails_on():
    pictures = shortcuts.labelled(90, 0)
    dark = [(p.point(lambda level: level // 20), y) if i % 3 == 0 else (p, y) for i, (p, y) in enumerate(pictures)]
    network = shortcuts.network(reliance=0)
    network[-1].bias.data[0] = 1
    rows = [{"image": p, "label": y, "camera": "abc"[i % 3]} for i, (p, y) in enumerate(dark)]
    audit = audit_of(rows, model=shortcuts.split(network), groups="camera")
    (text,) = audit.findings.query("kind == 'group'").text
    assert "fails on images of “green” whose “camera” is “a”" in text
    cell = audit.groups.loc["camera", "b", "red"]
    expected = binomtest(round(cell.accuracy * cell.held_out), cell.held_out).proportion_ci(method="wilson")
    assert (cell.low, cell.high) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("n_classes", "n_groups"), [(2, 2), pytest.param(MAX_CLASSES, MAX_GROUPS, marks=pytest.mark.full)]
)
def test_a_group_that_fails_is_found_at_the_limits(n_classes, n_groups):
    generator = np.random.default_rng(0)
    labels = np.arange(MAX_IMAGES) % n_classes
    sites = generator.integers(0, n_groups, MAX_IMAGES)
    is_wrong = generator.random(MAX_IMAGES) > np.where(sites == 1, 0.7, 0.95)
    scan = SimpleNamespace(
        data=SimpleNamespace(groups={"site": sites}),
        labels=labels,
        predicted=(labels + is_wrong) % n_classes,
        held=np.ones(MAX_IMAGES, bool),
        searched=np.ones(MAX_IMAGES, bool),
        classes=list(range(n_classes)),
        class_name=str,
    )
    (finding,) = group_findings(scan, [])
    assert finding.description == "The model fails on images whose “site” is “1”."
    assert f"right on {(~is_wrong)[sites == 1].sum()} of the {(sites == 1).sum()}" in finding.evidence


def test_what_is_past_a_limit_is_refused_before_any_work(table, monkeypatch):
    monkeypatch.setattr("trance_lib.auditing.fitting.scan_images", None)
    with pytest.raises(ValueError, match="Did you mean 'hospital'"):
        audit_of(table, groups=["hospitl"])
    for limit in "data.labelled.MAX_IMAGES", "data.labelled.MAX_CLASSES", "quality.groups.MAX_GROUPS":
        with monkeypatch.context() as lowered, pytest.raises(ValueError, match="past .* limit of 1"):
            lowered.setattr(f"trance_lib.auditing.{limit}", 1)
            audit_of(table, groups=["day"])


def test_a_model_that_guesses_gets_a_warning_first():
    network = shortcuts.network(reliance=0, classes=2)
    network[-1].bias.data[0] = 99
    with pytest.warns(UserWarning, match="only 50%.*guessing gets 50%.*its preprocessing"):
        audit_of(shortcuts.labelled(10, 0), model=shortcuts.split(network, shortcuts.NAMES[:2]))
