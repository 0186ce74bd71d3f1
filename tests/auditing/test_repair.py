from pathlib import Path

import numpy as np
import pytest
import shortcuts
import torch
from PIL import Image, ImageChops
from safetensors.torch import load_file
from scipy.special import softmax
from shortcuts import accuracy, the_mark
from sklearn.linear_model import LinearRegression, LogisticRegression
from torch import nn

import trance_lib as tl
from tests.benchmarks.planted.painters import plant
from trance_lib import bundled
from trance_lib.auditing.repair import refitting


def test_the_weights_load_into_a_plain_module_that_then_ignores_the_mark(audit, tmp_path):
    before, repair = audit.model.weights_hash, audit.repair([the_mark(audit)])
    for name, read in ("a.safetensors", load_file), ("a.pt", torch.load):
        repair.save(tmp_path / name)
        (fresh := shortcuts.network()).load_state_dict(read(tmp_path / name))
        assert min(accuracy(fresh, label, marked) for label in (0, 1, 2) for marked in (0, 1)) > 0.9
    assert accuracy(audit.model.network, 1, marked=True) == 0
    assert shortcuts.split(audit.model.network).weights_hash == before != repair.model.weights_hash
    assert repair.worst_group.before == 0
    assert repair.worst_group.after > 0.9
    assert repair.worst_group.refit_alone < 0.5
    assert repair.table.images[the_mark(audit), "green", "with"] == 0
    assert not repair.warnings


def test_a_repair_of_the_head_works_once_the_images_have_gone(tmp_path):
    model = shortcuts.split(shortcuts.network(classes=2), ["red", "green"])
    audit = tl.Audit(model, n_concepts=6).fit(shortcuts.write(tmp_path / "photos"))
    audit.name_suspect(the_mark(audit), "square")
    audit.save(tmp_path / "a.audit")
    (tmp_path / "photos").rename(tmp_path / "gone")
    loaded = tl.Audit.load(tmp_path / "a.audit", model)
    model.network.register_forward_hook(lambda *_: pytest.fail("the network ran"))
    with pytest.warns(UserWarning, match="could not be tested.*no image at"):
        repair = loaded.repair("square")
    assert (repair.method, repair.verdict) == ("head", "unclear")
    assert repair.worst_group.after > 0.9
    assert loaded.suspects.equals(audit.suspects)
    assert loaded.page() == audit.page()


def test_a_mark_on_all_of_a_class_is_repaired_from_pasted_pairs():
    audit = tl.Audit(shortcuts.split(shortcuts.network()), n_concepts=6).fit(shortcuts.labelled(60, 60))
    repair = audit.repair(the_mark(audit))
    assert min(accuracy(repair.module, label, marked) for label in (0, 1) for marked in (0, 1)) > 0.85
    assert repair.table.images[the_mark(audit), "red", "without (hidden)"] == 18


def test_a_single_logit_is_repaired():
    module = shortcuts.network()
    weight, module[-1] = module[-1].weight.data, nn.Linear(4, 1, bias=False)
    module[-1].weight.data = weight[:1] - weight[1:2]
    audit = tl.Audit(shortcuts.split(module, ["red"]), n_concepts=6).fit(shortcuts.labelled())
    repaired = audit.repair(the_mark(audit)).module
    assert accuracy(module, 1, True) == 0
    assert accuracy(repaired, 1, True) > 0.9
    assert accuracy(repaired, 0, False) > 0.9


def test_what_cannot_be_told_from_the_class_is_refused():
    model = shortcuts.split(shortcuts.network(0, 2), ["red", "green"])
    tinted = [
        (ImageChops.add(image, Image.new("RGB", image.size, name)), name) for image, name in shortcuts.labelled(60, 0)
    ]
    audit = tl.Audit(model, n_concepts=6).fit(tinted)
    with pytest.raises(ValueError, match="nothing tells it from the class. Collect images of “.*” without it"):
        audit.repair(audit.suspects.query("note.str.contains('whole picture') and lead == 1").index[0])


def test_a_rare_class_keeps_its_recall_and_the_model_its_confidence():
    images = [(each, "red") for each in shortcuts.pictures(0, 120, 96)] + [
        (each, "green") for each in shortcuts.pictures(1, 12)
    ]
    model = shortcuts.split(shortcuts.network(classes=2), ["red", "green"])
    audit = tl.Audit(model, n_concepts=4, budget=0).fit(images)
    with pytest.warns(UserWarning, match="Hardly any held-out image"):
        repair = audit.repair(the_mark(audit))
    assert repair.verdict == "unclear"
    assert "To measure “green”" in repair.summary
    assert accuracy(repair.module, 1, False) >= accuracy(model.network, 1, False) - 0.05
    assert accuracy(repair.module, 1, True) > 0.9
    before, after = (tl.models.extract(each, images).logits.softmax(1).amax(1).mean() for each in (model, repair.model))
    assert abs(after - before) < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_a_head_is_blinded_to_one_move_and_keeps_its_answer_to_another(seed):
    generator, labels = np.random.default_rng(seed), np.arange(420) % 30
    features, moves = (
        generator.normal(size=(420, 16)) + 3 * generator.normal(size=(30, 16))[labels],
        generator.normal(size=(2, 16)),
    )
    head = refitting.fit_probe(
        refitting.Head(np.zeros((30, 16)), np.zeros(30)), features, labels, np.ones(420), 0.01, True
    )
    blind = refitting.project_out(head, features, labels, moves[:1], moves[1:])
    np.testing.assert_allclose(blind.weight @ moves.T, head.weight @ moves.T * [0, 1], atol=1e-4)
    before, after = (
        softmax(features @ each.weight.T + each.bias, 1)
        for each in (head, refitting.calibrated(blind, head, features, labels, True))
    )
    np.testing.assert_allclose(after.mean(0), before.mean(0), atol=2e-3)
    assert abs(after.max(1).mean() - before.max(1).mean()) < 0.02


def test_the_probe_is_scikit_learns_logistic_regression():
    generator, labels = np.random.default_rng(0), np.arange(300) % 3
    features, weights = generator.normal(size=(300, 8)) + np.eye(3, 8)[labels], generator.uniform(0.5, 1.5, 300)
    ours = refitting.fit_probe(refitting.Head(np.ones((3, 8)), np.ones(3)), features, labels, weights, 30, True)
    spread = refitting.channel_scale(features)
    theirs = LogisticRegression(C=1 / 30, tol=1e-8).fit(features / spread, labels, weights / weights.mean())
    np.testing.assert_allclose(ours.weight * spread, theirs.coef_, atol=2e-3)


def test_an_earlier_repair_survives_the_next():
    """A second mark, in the top left corner and black, is read by a channel of its own."""
    module = shortcuts.network(classes=2)
    detect, decide = nn.Conv2d(3, 5, 1), nn.Linear(5, 2)
    detect.weight.data = torch.cat([module[0][0].weight, torch.full((1, 3, 1, 1), -10.0)]).detach()
    detect.bias.data, decide.bias.data = torch.tensor([0, 0, 0, -5, 1.0]), torch.zeros(2)
    decide.weight.data = torch.cat([module[-1].weight, module[-1].weight[:, 3:]], 1).detach()
    module[0][0], module[-1] = detect, decide
    images = shortcuts.labelled(50, 40)
    for image, _ in [each for i, each in enumerate(images[:50]) if i % 5]:
        image.paste("black", (8, 8, 16, 16))
    model = shortcuts.split(module, ["red", "green"])
    for place in "bottom right", "top left":
        audit = tl.Audit(model, n_concepts=4, budget=0).fit(images)
        model = audit.repair(audit.suspects.about.str.contains(place).idxmax()).model
        assert accuracy(model.network, 1, marked=True) > 0.9


def test_a_model_without_a_last_linear_layer_is_tuned():
    audit = tl.Audit(shortcuts.split(nn.Sequential(*shortcuts.network(), nn.Softplus())), n_concepts=6).fit(
        shortcuts.labelled()
    )
    with pytest.raises(ValueError, match="not the output of one linear layer.*carriers"):
        audit.repair(the_mark(audit), "head")
    assert audit.repair(the_mark(audit), epochs=1).method == "tune"


@pytest.mark.filterwarnings("ignore:Hardly any")
@pytest.mark.full
def test_classes_without_images_do_not_suffer_in_a_head_of_a_thousand(resnet18):
    everything = [image.resize((320, 320)) for image in tl.load_images(bundled.MONUMENTS)]
    predicted = tl.models.extract(resnet18, everything).logits.argmax(1).numpy()
    pair = [resnet18.classes.index(name) for name in ("palace", "castle")]
    images = [
        (picture.crop((shift, shift, shift + 280, shift + 280)), int(label))
        for picture, label in zip(everything, predicted)
        for shift in (0, 40)
        if label in pair
    ]
    images = [
        (plant("dot").paint(each, i) if label == pair[0] and i % 3 else each, label)
        for i, (each, label) in enumerate(images)
    ]
    audit = tl.Audit(resnet18, ["layer2"], 16, budget=0).fit(images)
    repair = audit.repair(audit.suspects.query("`class` == 'palace' and share < 0.9").index[0])
    others = ~np.isin(np.arange(1000), pair)
    assert torch.equal(repair.module.fc.weight[others], resnet18.network.fc.weight[others])
    assert not torch.equal(repair.module.fc.weight, resnet18.network.fc.weight)
    unrelated = ~np.isin(predicted, pair)
    after = tl.models.extract(repair.model, [everything[i] for i in np.flatnonzero(unrelated)]).logits.argmax(1).numpy()
    assert np.mean(after == predicted[unrelated]) >= 0.93


@pytest.mark.parametrize("seed", range(3))
def test_the_regression_is_scikit_learns(seed):
    generator = np.random.default_rng(seed)
    labels, presence = np.arange(300) % 3, (generator.random((300, 2)) < 0.4).astype(np.float32)
    features = (
        generator.normal(size=(300, 8)) + np.eye(3, 8)[labels] + presence @ generator.normal(size=(2, 8))
    ).astype(np.float32)
    moves = refitting.estimate_shifts(features, presence, labels, [None, None])
    np.testing.assert_allclose(
        moves, LinearRegression().fit(np.c_[presence, np.eye(3)[labels]], features).coef_.T[:2], atol=1e-3
    )


def test_a_changed_file_is_not_tested_as_if_it_were_the_audited_one(tmp_path):
    audit = tl.Audit(shortcuts.split(shortcuts.network()), n_concepts=6, budget=0).fit(shortcuts.write(tmp_path))
    for path in (tmp_path / "red").iterdir():
        shortcuts.pictures(1, 1)[0].save(path)
    with pytest.raises(OSError, match="has changed since the audit"):
        audit.test(the_mark(audit))
    with pytest.raises(OSError, match="has changed since the audit"):
        audit.add_concept("square", shortcuts.pictures(2, 6, marked=6))
    with pytest.warns(UserWarning) as caught:
        audit.repair(the_mark(audit))
    assert any("could not be tested" in str(warning.message) for warning in caught)


def test_a_saved_audit_of_version_1_still_opens_and_repairs():
    """Never remake this file."""
    model = shortcuts.split(shortcuts.network())
    audit = tl.Audit.load(Path(__file__).parents[1] / "formats" / "v1.audit", model)
    assert audit.suspects.verdict[the_mark(audit)] == "relied on"
    assert len(audit.carriers("square")) == 32
    worst = audit.repair("square").worst_group
    assert worst.before < 0.2
    assert worst.after > 0.8
    assert "square" in audit.page()
    assert "mark" in set(audit.findings.kind)


def test_a_saved_audit_of_version_2_still_opens_and_edits():
    """Never remake this file."""
    audit = tl.Audit.load(Path(__file__).parents[1] / "formats" / "v2.audit", shortcuts.split(shortcuts.network()))
    assert list(audit.findings.kind) == ["mark"]
    assert audit.repair("square").worst_group.after > 0.8
    augment, plain = audit.augmentation("square"), shortcuts.pictures(1, 8, seed=3)
    assert audit.regions("square", [augment(each, "green") for each in plain])[:, 48:56, 48:56].mean() > 0.5


def test_a_saved_audit_with_its_classes_in_the_wrong_order_is_not_repaired(photos):
    audit = tl.Audit(shortcuts.split(shortcuts.network()), n_concepts=4, budget=0).fit(photos)
    audit.result.scan.predicted = 1 - audit.result.scan.predicted  # as an earlier release would have saved it
    with pytest.raises(ValueError, match="not in the order of its logits"):
        audit.repair(0)
