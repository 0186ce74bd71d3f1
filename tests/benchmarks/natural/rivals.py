"""Other remedies, each as a last layer. They are tried on the audited features and on the pretrained ones."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

INVERSE_PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1)
UPWEIGHTS = (5, 20, 50)
N_DRAWS = 10


def rival_margins(
    training: np.ndarray, labels: np.ndarray, has_attribute: np.ndarray, test: np.ndarray, seed: int
) -> dict[str, list[np.ndarray]]:
    """By remedy: the second class's margin in the `test` features, under each of its settings."""
    scaler = StandardScaler().fit(training)
    training = scaler.transform(training)
    test = scaler.transform(test)
    generator = np.random.default_rng(seed)
    groups = [np.flatnonzero(2 * labels + has_attribute == group) for group in range(4)]
    smallest = min(map(len, groups))

    def fitted(inverse_penalty: float, weights: np.ndarray | None = None) -> LogisticRegression:
        return LogisticRegression(C=inverse_penalty, class_weight="balanced", max_iter=300).fit(
            training, labels, weights
        )

    def on_a_balanced_draw(inverse_penalty: float) -> np.ndarray:
        drawn = np.concatenate([generator.choice(group, smallest, replace=False) for group in groups])
        return LogisticRegression(C=inverse_penalty).fit(training[drawn], labels[drawn]).decision_function(test)

    balanced = [fitted(each) for each in INVERSE_PENALTIES]
    # The first model of Just Train Twice must be weak enough to err on its own training images.
    errors = balanced[0].predict(training) != labels
    twice = [fitted(each, np.where(errors, by, 1.0)) for each in INVERSE_PENALTIES[:2] for by in (2, *UPWEIGHTS)]
    return {
        "classes balanced": [head.decision_function(test) for head in balanced],
        "Just Train Twice": [head.decision_function(test) for head in twice],
        "DFR, true groups": [
            np.mean([on_a_balanced_draw(each) for _ in range(N_DRAWS)], 0) for each in INVERSE_PENALTIES
        ],
    }
