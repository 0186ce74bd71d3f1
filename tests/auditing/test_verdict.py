"""The verdict on a repair, from groups whose accuracies are set by hand."""

import numpy as np
import pytest

from trance_lib.auditing.repair.verdict import PASTED, WITH, WITHOUT, Group, judge


def groups(marked=(1, 1), plain=(1, 1), pasted=(0.1, 0.9), sizes=(50, 50, 50)):
    about, made = [("a", WITH), ("b", WITHOUT), ("b", PASTED)], []
    for (name, presence), accuracies, size in zip(about, (marked, plain, pasted), sizes):
        before, after = (np.arange(size) < round(each * size) for each in accuracies)
        made.append(Group(0, name, presence, np.arange(size) + 100 * len(made), before, after, before))
    return made


@pytest.mark.parametrize(
    ("given", "verdict", "words"),
    [
        ({}, "helps", "10% before and 90% after, for “b” with suspect 0 added"),
        (
            {"marked": (1, 0.88), "plain": (0.8, 0.8)},
            "helps",
            "The largest loss: accuracy is 100% before and 88% after, for “a”",
        ),
        ({"marked": (0.85, 0.3)}, "harms", "84% before and 30% after, for “a”"),
        ({"marked": (1, 0.5), "plain": (1, 0.5), "pasted": (0, 0.5)}, "harms", "100% before and 50% after"),
        ({"plain": (0.91, 0.09), "sizes": (50, 11, 11)}, "harms", "91% before and 9% after"),
        ({"pasted": (0.9, 0.95), "sizes": (40, 40, 40)}, "unclear", "times as many held-out images"),
        ({"pasted": (0.9, 0.9)}, "unclear", "shows no gain"),
        ({"plain": (0.97, 0.76), "sizes": (40, 40, 3)}, "unclear", "98% before and 75% after, for “b”"),
        ({"sizes": (50, 3, 50)}, "unclear", "To measure “b”"),
        ({"sizes": (0, 0, 0)}, "unclear", "hold out 5 images"),
    ],
)
def test_the_verdict_and_its_sentence(given, verdict, words):
    said, sentence, _ = judge(groups(**given), [], [], [])
    assert said == verdict
    assert words in sentence


def test_it_says_when_only_edited_images_gained_and_a_doubt_forbids_helps():
    assert "edited images alone" in judge(groups(), [], [], [])[1]
    assert "edited images alone" not in judge(groups(marked=(0.3, 0.9)), [], [], [])[1]
    assert judge(groups(), [], ["Something was not measured."], [])[0] == "unclear"


def test_a_repair_that_only_shuffles_the_errors_is_seldom_called_anything():
    generator, verdicts = np.random.default_rng(0), []
    for _ in range(100):
        shuffled = [g._replace(before=generator.random(50) < 0.8, after=generator.random(50) < 0.8) for g in groups()]
        verdicts.append(judge(shuffled, [], [], [])[0])
    assert verdicts.count("helps") <= 3
    assert verdicts.count("harms") <= 8


def test_it_gives_real_accuracy_and_both_worst_groups():
    summary = judge(groups(marked=(0.9, 0.8), plain=(0.7, 0.9)), [], [], []).summary
    assert "Of 100 real held-out images, 80 were right before and 85 are now." in summary
    assert "10% before, for “b” with suspect 0 added, and 80% after, for “a” with suspect 0" in summary


def test_any_fall_of_the_worst_real_group_is_an_objection():
    fallen = judge(groups(marked=(3 / 9, 1 / 9), sizes=(9, 50, 50), pasted=(0, 0.9)), [], [], [])
    assert fallen.verdict == "unclear"
    assert "33% before and 11% after" in fallen.objection
    assert judge(groups(), [], [], []).objection == ""
    assert judge(groups(), [], [], ["A group of the user's fell."]).objection


def test_a_fall_that_rounds_to_nothing_is_not_reported_as_one():
    assert judge(groups(marked=(0.891, 0.889), sizes=(1000, 50, 50)), [], [], []).objection == ""


@pytest.mark.parametrize(("n_misled", "verdict"), [(0, "unclear"), (50, "harms")])
def test_a_small_loss_is_no_harm_if_the_class_without_the_suspect_was_not_measured(n_misled, verdict):
    marked, plain, pasted = groups(pasted=(0.9, 0.8), sizes=(400, 400, 400))
    hits = np.ones(n_misled, bool)
    misled = Group(0, "a", WITHOUT, np.arange(n_misled) + 900, hits, hits, hits)
    assert judge([marked, plain, pasted._replace(presence=WITH), misled], [], [], []).verdict == verdict
