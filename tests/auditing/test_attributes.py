"""Attributes, the confirming test and balancing, on a task whose answer is known.

"Red" pictures mostly have a blue lower half, and the network counts blue as red. No mark or adjustment imitates that.
Most tests replace DINOv2 by the mean colours of a picture's two halves.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shortcuts
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score, roc_curve
from torchvision.transforms import ToTensor

import trance_lib as tl
from trance_lib.auditing.detect import attributes, layers
from trance_lib.auditing.detect import shortcuts as finder
from trance_lib.auditing.detect.confirmation import confirm
from trance_lib.auditing.intervene.real_groups import FourGroups
from trance_lib.auditing.repair import balancing
from trance_lib.auditing.repair.balancing import balanced_rows, with_rows
from trance_lib.auditing.repair.evaluation import with_moved_threshold
from trance_lib.auditing.repair.evidence import lost_auc
from trance_lib.auditing.repair.refitting import Head
from trance_lib.auditing.report.coverage import what_was_done
from trance_lib.cli import main

NAMES = shortcuts.NAMES[:2]
EMBEDDINGS = layers.embeddings
pytestmark = pytest.mark.filterwarnings("ignore:Whether the repair", "ignore:.*Backgrounds were not sought")


def scene(label, has_water, generator):
    pixels = np.asarray(shortcuts.picture(label, False, generator)).copy()
    if has_water:
        pixels[32:, :, 2] = generator.randint(150, 256, (4, 8)).repeat(8, 0).repeat(8, 1)
    return Image.fromarray(pixels)


def table(folder, count, agreement, seed):
    generator = np.random.RandomState(seed)
    rows = []
    for i in range(2 * count):
        label = i % 2
        has_water = (label == 0) == (i // 2 % 20 < 20 * agreement)
        scene(label, has_water, generator).save(path := folder / f"{seed}-{i}.png")
        rows.append({"path": str(path), "label": NAMES[label], "place": "water" if has_water else "land"})
    return pd.DataFrame(rows)


def network(reliance):
    module = shortcuts.network(0, classes=2)
    module[-1].weight.data[0, 2] = reliance
    module[-1].bias.data[0] = -0.28 * reliance
    return module


def half_colours(thumbnails, device):
    return np.stack([np.asarray(each, np.float32).reshape(2, -1, 3).mean(1).ravel() for each in thumbnails])


@pytest.fixture(scope="module", autouse=True)
def colour_embedding():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attributes, "embeddings", half_colours)
        patch.setattr(layers, "embeddings", half_colours)
        patch.setattr(balancing, "embeddings", half_colours)
        # With only three colours, the network's first layer and the search for looks would see the water too.
        patch.setattr(finder, "find_plain_suspects", lambda scan: [])
        patch.setattr(finder, "_look_suspects", lambda *_: [])
        patch.setattr("trance_lib.auditing.fitting.near_copies", lambda *_: [])  # for time
        yield


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("water")
    return table(folder, 100, 0.85, 0), table(folder, 100, 0.85, 1), table(folder, 100, 0.5, 2)


def fitted(sets, reliance=50, **options):
    return tl.Audit(shortcuts.split(network(reliance), NAMES), n_concepts=2, budget=0).fit(*sets[:2], **options)


@pytest.fixture(scope="module")
def biased(sets):
    return fitted(sets)


def shortcut_findings(audit):
    return audit.findings.dropna(subset="suspect")


def test_the_attribute_is_one_finding_and_is_called_an_association(biased, sets):
    (finding,) = shortcut_findings(biased).itertuples()
    assert finding.kind == "attribute"
    assert "This is an association" in finding.text
    assert roc_auc_score(sets[2].place == "water", biased.strength(finding.suspect, sets[2])) > 0.99
    held = biased.images.query("held_out").merge(sets[1][["path", "place"]])
    truth = (held.label == held.predicted).groupby([held.label, held.place]).mean()
    row = biased.suspects.loc[finding.suspect]
    assert (row.accuracy_without, row.accuracy_others_with) == (truth["red", "land"], truth["green", "water"])
    assert biased.mistakes.confirmed[0]
    assert "an association, and no proof" in biased.page()


def test_a_model_that_ignores_it_has_no_such_finding_and_is_told_that_none_was_sought(sets):
    audit = fitted(sets, reliance=0)
    assert shortcut_findings(audit).empty
    assert "Attributes of whole pictures were not sought" in audit.page()


def test_without_dinov2_the_audit_is_incomplete(sets, monkeypatch):
    def unreachable(*_):
        raise OSError("There is no connection.")

    monkeypatch.setattr(attributes, "embeddings", unreachable)
    with pytest.warns(UserWarning, match="incomplete.*DINOv2 could not be loaded"):
        fitted(sets)


def test_mistakes_that_follow_no_pattern_are_seldom_confirmed(biased):
    p_values = []
    for seed in range(200):
        margins = np.random.default_rng(seed).normal(0.5, 1, len(biased.images))
        suspect = replace(biased.result.suspects[shortcut_findings(biased).suspect.iloc[0]])
        confirm(replace(biased.result.scan, margins=margins), [suspect])
        p_values.append(suspect.association.p_value)
    assert 0.01 <= np.mean(np.array(p_values) < 0.05) <= 0.1


@pytest.fixture(scope="module")
def lacking_a_group(sets):
    training, held, _ = sets
    return fitted((training, held.query("label == 'green' or place == 'water'")))


def test_a_group_that_no_held_out_image_fills_is_judged_by_the_other_classes(lacking_a_group):
    assert "too small to measure" in shortcut_findings(lacking_a_group).text.iloc[0]


def noise(thumbnails, device):
    return np.random.default_rng(0).normal(size=(len(list(thumbnails)), 6))


def unreachable(thumbnails, device):
    raise OSError("There is no connection.")


@pytest.mark.parametrize(("teacher", "is_used"), [(half_colours, True), (noise, False), (unreachable, False)])
def test_a_sound_teacher_is_preferred_where_a_group_is_not_held_out(
    lacking_a_group, sets, monkeypatch, teacher, is_used
):
    monkeypatch.setattr(balancing, "embeddings", teacher)
    repair = lacking_a_group.repair(shortcut_findings(lacking_a_group).suspect.iloc[0])
    assert repair.steps[-1].endswith("taught by DINOv2.") == is_used
    assert repair.evaluate(sets[2], "place").after["worst group"] > 0.85


def test_an_attribute_that_no_other_class_has_is_named_but_is_no_finding(biased):
    scan = biased.result.scan
    suspect = biased.result.suspects[shortcut_findings(biased).suspect.iloc[0]]
    strengths = scan.strengths.copy()
    others = scan.labels != suspect.label
    strengths[others, suspect.concept] = np.median(strengths[others, suspect.concept])
    exclusive = replace(biased.result, scan=replace(scan, strengths=strengths))
    assert not exclusive.shortcut_findings()
    assert "only one class has" in what_was_done(exclusive)


def test_the_default_repair_balances_and_a_check_tells_the_models_apart(biased, sets, tmp_path):
    biased.save(tmp_path / "a.audit")
    audit = tl.Audit.load(tmp_path / "a.audit", biased.model)
    pd.testing.assert_frame_equal(audit.suspects, biased.suspects)
    repair = audit.repair(shortcut_findings(audit).suspect.iloc[0])
    scores = repair.evaluate(sets[2], "place")
    assert (repair.method, repair.verdict) == ("balance", "helps")
    assert scores.before["worst group"] < 0.3
    assert scores.threshold_moved["worst group"] < 0.3
    assert scores.after["worst group"] > 0.9
    assert audit.check(audit.model).result == "failed"
    assert audit.check(repair.model).result == "undecided"  # Fifteen images of a group cannot clear a model.
    assert tl.Audit.load(tmp_path / "a.audit", with_model=False).check(repair.model, images=sets[2]).passed


def test_the_report_on_a_test_set_is_scikit_learns(biased, sets):
    repair = biased.repair(shortcut_findings(biased).suspect.iloc[0], "balance")
    with pytest.warns(UserWarning, match="Left out: 200 test images"):
        scores = repair.evaluate(pd.concat([sets[0], sets[2]]))
    logits = biased.model.network(torch.stack([ToTensor()(Image.open(path)) for path in sets[2].path])).detach()
    is_red = sets[2].label == "red"
    alarms, hits, _ = roc_curve(is_red, logits[:, 0] - logits[:, 1])
    assert scores.before["AUC"] == pytest.approx(roc_auc_score(is_red, logits[:, 0] - logits[:, 1]))
    assert scores.before["sensitivity at 90% specificity: red"] == hits[alarms <= 0.1].max()
    assert scores.before["accuracy"] == np.mean((logits.argmax(1) == 0).numpy() == is_red)
    with pytest.raises(ValueError, match="fitted on all of these"):
        repair.evaluate(sets[0])


def test_a_repair_that_only_moves_the_threshold_is_called_that(sets):
    module = network(0)
    module[-1].bias.data[0] = 4.5
    audit = tl.Audit(shortcuts.split(module, NAMES), n_concepts=2, budget=0).fit(*sets[:2], groups="place")
    repair = audit.repair("place")
    assert repair.worst_group.after > repair.worst_group.before + 0.3
    assert repair.verdict == "unclear"
    assert "not shown to do more than move the threshold" in repair.summary


def test_a_column_is_a_suspect_that_takes_the_attributes_place(sets, tmp_path, capsys, monkeypatch):
    audit = fitted(sets, groups="place")
    (finding,) = shortcut_findings(audit).itertuples()
    assert (finding.kind, audit.suspects.name[finding.suspect]) == ("group", "place")
    assert audit.strength("place", sets[2]).tolist() == (sets[2].place == "water").tolist()

    monkeypatch.chdir(tmp_path)
    audit.save("a.audit")
    sets[2].to_csv("test.csv")
    (tmp_path / "own.py").write_text(
        "import shortcuts\nfrom auditing.test_attributes import network\n"
        "def build():\n    return shortcuts.split(network(50), ['red', 'green'])\n"
    )
    assert main(["repair", "a.audit", "--model", "own.py:build", "--suspects", "place", "--test", "test.csv"]) == 0
    assert "accuracy: green, place = water" in capsys.readouterr().out


@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_balanced_head_is_as_good_where_the_pattern_breaks(n_classes, has_bias):
    generator = np.random.default_rng(0)
    signals = generator.normal(size=(n_classes + 1, 40))

    def draw(count, agreement):
        labels = np.arange(count) % n_classes
        presence = (labels == 0) == (generator.random(count) < agreement)
        noise = generator.normal(3, 1, (count, 40))
        return 0.5 * signals[labels] + presence[:, None] * signals[-1] + noise, labels, presence

    features, labels, presence = draw(1200, 0.95)
    blank = Head(np.zeros((n_classes, 40)), np.zeros(n_classes))
    rows = balanced_rows(features, labels, presence[:, None], np.ones(1200, bool))
    head = with_rows(blank, list(range(n_classes)), rows, features, has_bias)
    features, labels, presence = draw(4000, 0.5)
    accuracy = FourGroups.of(labels == 0, presence, head.predict(features) == labels).accuracy
    assert accuracy.min() > 0.85
    assert head.bias.any() == has_bias


@pytest.mark.parametrize("n_classes", [2, 5])
def test_a_moved_threshold_predicts_each_class_as_often_as_asked(n_classes):
    generator = np.random.default_rng(0)
    logits = generator.normal(size=(1000, n_classes)) + np.arange(n_classes)
    like = generator.integers(0, n_classes, 1000)
    moved = with_moved_threshold(logits, like)
    np.testing.assert_allclose(np.bincount(moved.argmax(1)), np.bincount(like), atol=5)
    np.testing.assert_allclose((moved - logits).std(0), 0, atol=1e-9)


def test_a_loss_of_auc_is_reported_and_a_gain_is_not():
    generator = np.random.default_rng(0)
    labels = np.arange(400) % 2
    sharp, blunt = (np.eye(2)[labels] + generator.normal(0, noise, (400, 2)) for noise in (0.5, 1))
    before, after = (roc_auc_score(labels, each[:, 1] - each[:, 0]) for each in (sharp, blunt))
    assert f"from {before:.2f} to {after:.2f}" in next(lost_auc(labels, sharp, blunt))
    assert not list(lost_auc(labels, blunt, sharp))


def test_the_interval_of_a_loss_is_newcombes():
    """The first example of Newcombe (1998), Table II, method 10."""
    (loss,) = FourGroups(np.array([[56, 48], [0, 0]]), np.array([[70, 80], [0, 0]])).losses
    assert loss == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


@pytest.mark.full
def test_dinov2_finds_it_too(sets, monkeypatch):
    monkeypatch.setattr(attributes, "embeddings", EMBEDDINGS)
    monkeypatch.setattr(layers, "embeddings", EMBEDDINGS)
    audit = fitted(sets)
    suspect = shortcut_findings(audit).suspect.iloc[0]
    assert roc_auc_score(sets[2].place == "water", audit.strength(suspect, sets[2])) > 0.95
    carriers = audit.carriers(suspect)[:8]
    np.testing.assert_allclose(audit.strength(suspect, list(carriers.path)), carriers.strength, atol=1e-3)


def test_an_attribute_that_is_a_matter_of_degree_is_named_but_is_no_finding(biased):
    suspect = biased.result.suspects[shortcut_findings(biased).suspect.iloc[0]]
    strengths = biased.result.scan.strengths.copy()
    strengths[:, suspect.concept] += np.random.default_rng(0).normal(0, 1, len(strengths))
    blurred = replace(biased.result, scan=replace(biased.result.scan, strengths=strengths))
    assert not blurred.shortcut_findings()
    assert "vary gradually" in what_was_done(blurred)
