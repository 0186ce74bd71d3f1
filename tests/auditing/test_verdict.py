"""The verdict on a repair, from groups whose accuracies are set by hand."""

import numpy as np
import pytest

from trance_lib.auditing._verdict import PASTED, WITH, WITHOUT, Group, judge


def groups(marked=(1, 1), plain=(1, 1), pasted=(0.1, 0.9), sizes=(50, 50, 50)):
    about, made = [("a", WITH), ("b", WITHOUT), ("b", PASTED)], []
    for (name, presence), accuracies, size in zip(about, (marked, plain, pasted), sizes):
        before, after = (np.arange(size) < round(each * size) for each in accuracies)
        made.append(Group(0, name, presence, np.arange(size) + 100 * len(made), before, after, before))
    return made


@pytest.mark.parametrize(
    ("given", "verdict", "words"),
    [
        ({}, "helps", "from 10% right to 90% (+"),
        ({"marked": (1, 0.88)}, "helps", "Its price: “a” goes from 100% right to 88%"),
        ({"marked": (0.85, 0.3)}, "harms", "“a” goes from 84% right to 30%"),
        ({"marked": (1, 0.5), "plain": (1, 0.5), "pasted": (0, 0.5)}, "harms", "100% right to 50%"),
        ({"plain": (0.91, 0.09), "sizes": (50, 11, 11)}, "harms", "from 91% right to 9%"),
        ({"pasted": (0.9, 0.95), "sizes": (40, 40, 40)}, "unclear", "times as many held-out images"),
        ({"pasted": (0.9, 0.9)}, "unclear", "No gain shows"),
        ({"plain": (0.97, 0.76), "sizes": (40, 40, 3)}, "unclear", "Its price: “b”"),
        ({"sizes": (50, 3, 50)}, "unclear", "To measure “b”"),
        ({"sizes": (0, 0, 0)}, "unclear", "hold out 5 images"),
    ],
)
def test_the_verdict_and_its_sentence(given, verdict, words):
    said, sentence = judge(groups(**given), [])
    assert said == verdict and words in sentence


def test_it_says_when_only_edited_images_gained_and_a_doubt_forbids_helps():
    assert "edited images alone" in judge(groups(), [])[1]
    assert "edited images alone" not in judge(groups(marked=(0.3, 0.9)), [])[1]
    assert judge(groups(), ["Something was not measured."])[0] == "unclear"


def test_a_repair_that_only_shuffles_the_errors_is_seldom_called_anything():
    generator, verdicts = np.random.default_rng(0), []
    for _ in range(100):
        shuffled = [g._replace(before=generator.random(50) < 0.8, after=generator.random(50) < 0.8) for g in groups()]
        verdicts.append(judge(shuffled, [])[0])
    assert verdicts.count("helps") <= 3 and verdicts.count("harms") <= 8
