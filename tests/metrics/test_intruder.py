from itertools import combinations

import numpy as np
import pytest

import trance_lib as tl
from trance_lib import bundled
from trance_lib.metrics.intruder import intruder_rate, intruder_scores
from trance_lib.models import extract


def groups(spread, seed, concepts=4):
    generator = np.random.default_rng(seed)
    points = spread * generator.normal(size=(concepts, 1, 20)) + generator.normal(size=(concepts, 6, 20))
    return list(points / np.linalg.norm(points, axis=2, keepdims=True))


@pytest.mark.parametrize("seed", range(3))
def test_it_is_the_judge_asked_about_each_set_of_five(seed):
    crops, found = groups(0.5, seed), []
    for concept, own in enumerate(crops):
        for four in combinations(own, 4):
            for intruder in np.concatenate(crops[:concept] + crops[concept + 1 :]):
                five = np.stack([*four, intruder])
                found.append((five @ five.T).sum(1).argmin() == 4)
    assert intruder_rate(crops) == pytest.approx(np.mean(found))


def test_noise_scores_chance_distinct_concepts_one_and_an_absent_one_chance():
    assert intruder_rate(groups(0, 0, concepts=60)) == pytest.approx(0.2, abs=0.04)
    assert intruder_rate(groups(10, 0)) == 1
    assert intruder_rate([*groups(10, 0), np.empty((0, 20))]) == pytest.approx((4 + 0.2) / 5)


def test_dinov2_tells_sparse_concepts_apart_better_than_random_vectors(resnet18):
    fit, held = (extract(resnet18, part) for part in tl.load_images(bundled.MONUMENTS).split(40))
    scores = intruder_scores(tl.Explainer(resnet18, "sparse", 12).fit(fit, "palace"), held)
    assert scores["intruder"] > scores["intruder_random"] + 0.05
