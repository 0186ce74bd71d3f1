"""A last layer that is fitted as if each suspect were equally common in every class. It needs no edit.

features  images x width: the input of the last layer
presence  images x suspects, true where an image carries a suspect

The few images that break a pattern are too few to fit hundreds of weights: a head would learn them by heart. So two
ridge regressions on all the images first give a score for each class and for each suspect. Only the mixture of those
few scores is then fitted on balanced groups, from cross-validated values (stacking).

The audited network may itself have learned those images by heart, so that they look easier than new ones are. DINOv2
has not seen their labels. So a balanced head on its embeddings can teach the audited last layer instead (distillation).
"""

import copy
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from ...images.folders import PARTS
from ...utils.progress import progress
from ..data.labelled import stratified_order
from ..detect.layers import embeddings
from ..detect.statistics import N_FOLDS, within_classes
from ..intervene.evaluation import Classifier
from ..intervene.real_groups import MIN_GROUP_SIZE
from ..result import AuditResult
from ..scan import ScanResult
from ..suspects import COLUMN, MARK, MIN_ACCURACY_LOSS, Suspect
from .refitting import RIDGE, Head, channel_scale, class_balancing_weights
from .tuning import MAX_PROBED_IMAGES

# The mixture sees this share of the scatter within each group, so it mostly equalises the groups' means. Of 1, 0.5 and
# 0.2, this was best on PACS and on the training images of Waterbirds and CelebA.
KEPT_SCATTER = 0.2
LOGIT_SCALE_RANGE = 0.5, 20.0  # The scores lie near 0 and 1. At 20, a softmax is already saturated.
STUDENT_RIDGE = 0.03  # the only value tried. A teacher's logits have far less noise than labels.


class Balanced(NamedTuple):
    network: nn.Module
    accuracy: float  # on the worst held-out group
    handicap: float = 0.0  # in a comparison of accuracies


class Balancing:
    """Gives a network a balanced last layer."""

    def __init__(self, result: AuditResult, suspects: list[Suspect]) -> None:
        scan = result.scan
        self._result = result
        self._presence = np.stack([suspect.carried(scan) for suspect in suspects], axis=1)
        self._breaks_pattern = ~np.all([suspect.follows_pattern(scan) for suspect in suspects], axis=0)
        self._is_sure = surely_grouped(scan, suspects)
        self._cells = cells_of(scan.labels, self._presence)
        order = stratified_order(self._cells, result.settings.seed)  # The rare groups are taken whole.
        limit = max(MAX_PROBED_IMAGES, 2 * N_FOLDS * len(scan.classes))
        self._fitted = order[scan.searched[order]][:limit]
        is_validation = scan.held
        if PARTS.index("val") in result.clusters.parts:  # A test set is kept out of every choice.
            is_validation = scan.held & (result.clusters.parts == PARTS.index("val"))
        self._validation = order[is_validation[order]][:limit]

    def on_audited_features(self) -> Balanced:
        """If a group is not held out, nothing shows whether this fails there. It must then lead by a clear margin."""
        features = self._result.scan.features
        network = copy.deepcopy(self._result.model.network)
        balanced = self._refit(network, self._balanced_rows(features[self._fitted]), features)
        n_held = np.bincount(self._cells[self._validation], minlength=self._cells.max() + 1)
        lacks_group = (n_held < MIN_GROUP_SIZE) & (np.bincount(self._cells) >= MIN_GROUP_SIZE)
        return balanced._replace(handicap=MIN_ACCURACY_LOSS if lacks_group.any() else 0.0)

    def taught_by_dinov2(self) -> Balanced:
        """On the audited features too. Raises OSError if DINOv2 cannot be loaded."""
        scan = self._result.scan
        thumbnails = map(scan.thumbnail, progress(self._fitted.tolist(), "A teacher"))
        points = embeddings(thumbnails, self._result.model.device)
        logits = self._balanced_rows(points).logits(points)
        features = scan.features[self._fitted]
        labels = scan.labels[self._fitted]
        weights = class_balancing_weights(labels) * group_weights(labels, self._presence[self._fitted])
        scale = channel_scale(features)
        student = _ridge((features / scale).astype(float), logits, weights, STUDENT_RIDGE)
        network = copy.deepcopy(self._result.model.network)
        return self._refit(network, Head(student.weight / scale, student.bias), scan.features)

    def on_features_of(self, network: nn.Module) -> Balanced:
        """This reads the images, and changes the network."""
        classifier = Classifier(self._result.model.with_network(network), self._result.scan.last_layer)
        images = np.concatenate([self._fitted, self._validation])
        features = np.zeros_like(self._result.scan.features)
        features[images] = classifier.predict_images(self._result.reader.content, images).features
        return self._refit(network, self._balanced_rows(features[self._fitted]), features)

    def _balanced_rows(self, features: np.ndarray) -> Head:
        own = self._fitted
        return balanced_rows(features, self._result.scan.labels[own], self._presence[own], self._is_sure[own])

    def _refit(self, network: nn.Module, rows: Head, features: np.ndarray) -> Balanced:
        scan = self._result.scan
        layer: Any = network.get_submodule(scan.last_layer or "")
        head = with_rows(Head.of(layer), scan.classes, rows, features[self._fitted], layer.bias is not None)
        head.copy_into(layer)
        is_right = head.predict(features[self._validation]) == scan.labels[self._validation]
        cells = self._cells[self._validation]
        groups = [cells == cell for cell in np.flatnonzero(np.bincount(cells) >= MIN_GROUP_SIZE)]
        groups.append(self._breaks_pattern[self._validation])  # However few they are, they are what the repair is for.
        return Balanced(network, float(min(is_right[group].sum() / max(group.sum(), 1) for group in groups)))


def cells_of(labels: np.ndarray, presence: np.ndarray) -> np.ndarray:
    """A number for each combination of a class and some suspects."""
    return np.unique(np.column_stack([labels, presence]), axis=0, return_inverse=True)[1].ravel()


def group_weights(labels: np.ndarray, presence: np.ndarray) -> np.ndarray:
    """Within a class, each combination of suspects counts alike, unless it is tiny. Each class's weights average 1."""
    cells = cells_of(labels, presence)
    weights = 1 / np.maximum(np.bincount(cells), MIN_GROUP_SIZE)[cells]
    return weights * np.bincount(labels)[labels] / np.bincount(labels, weights)[labels]


def surely_grouped(scan: ScanResult, suspects: list[Suspect]) -> np.ndarray:
    """For each image, whether its group can be trusted.

    A detector's errors land in the rare groups, and can make up half of them. So of the images that break a pattern,
    only the surer half in each class is trusted. Marks and columns are known exactly.
    """
    is_sure = np.ones(len(scan.labels), bool)
    for suspect in suspects:
        if suspect.kind in (MARK, COLUMN):
            continue
        distances = np.abs(scan.strengths[:, suspect.concept] - suspect.threshold)
        breaks = ~suspect.follows_pattern(scan) & scan.searched
        in_class = scan.labels == suspect.label
        for group in breaks & in_class, breaks & ~in_class:
            if group.any():
                is_sure[group] &= distances[group] >= np.median(distances[group])
    return is_sure


def balanced_rows(features: np.ndarray, labels: np.ndarray, presence: np.ndarray, is_sure: np.ndarray) -> Head:
    """A row for each class that has images."""
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    classes, labels = np.unique(labels, return_inverse=True)
    scale = channel_scale(features)
    points = (features / scale).astype(float)
    one_hot = np.eye(len(classes))[labels]
    folds = np.argsort(np.argsort(cells_of(labels, presence), kind="stable")) % N_FOLDS

    scorers = []
    scores = np.empty((len(points), len(classes) + presence.shape[1]))
    for fold in range(N_FOLDS):
        used = folds != fold
        scorers.append(_scorer(points[used], labels[used], one_hot[used], presence[used]))
        scores[~used] = scorers[-1].logits(points[~used])
    scorer = Head(np.mean([each.weight for each in scorers], 0), np.mean([each.bias for each in scorers], 0))

    sure_labels = labels[is_sure]
    weights = class_balancing_weights(sure_labels) * group_weights(sure_labels, presence[is_sure])
    scatter = within_classes(scores[is_sure], cells_of(sure_labels, presence[is_sure]))
    shrunk = scores[is_sure] - (1 - KEPT_SCATTER) * scatter
    mixture = _ridge(shrunk, one_hot[is_sure] - 1 / len(classes), weights, 1e-3 * scores.var(0).mean())
    mixed = mixture.logits(scores[is_sure])

    def loss(logit_scale: float) -> float:
        return float(-weights @ (log_softmax(logit_scale * mixed, 1) * one_hot[is_sure]).sum(1))

    logit_scale = minimize_scalar(loss, bounds=LOGIT_SCALE_RANGE).x
    return Head(logit_scale * mixture.weight @ scorer.weight / scale, logit_scale * mixture.logits(scorer.bias))


def with_rows(head: Head, classes: list[int], new: Head, features: np.ndarray, has_bias: bool) -> Head:
    """The rows of the other classes stay as they are in `head`."""
    rows, offsets = new
    if not has_bias:  # The offsets go along the direction in which every image is about 1.
        rows = rows + np.outer(offsets, np.linalg.lstsq(features, np.ones(len(features)), rcond=1e-4)[0])
        offsets = 0 * offsets
    weight = head.weight.copy()
    bias = head.bias.copy()
    weight[classes] = head.weight[classes].mean(0) + rows
    bias[classes] = head.bias[classes].mean() + offsets
    return Head(weight, bias)


def _scorer(points: np.ndarray, labels: np.ndarray, one_hot: np.ndarray, presence: np.ndarray) -> Head:
    """A row for each class, and then for each suspect. A suspect's is fitted within classes, so it ignores them."""
    of_classes = _ridge(points, one_hot, class_balancing_weights(labels), RIDGE)
    of_suspects = _ridge(within_classes(points, labels), within_classes(presence, labels), np.ones(len(labels)), RIDGE)
    return Head(np.vstack([of_classes.weight, of_suspects.weight]), np.hstack([of_classes.bias, of_suspects.bias]))


def _ridge(points: np.ndarray, targets: np.ndarray, weights: np.ndarray, penalty: float) -> Head:
    """The penalty is added to the weighted mean of the squared errors."""
    from sklearn.linear_model import Ridge

    fit = Ridge(penalty + 1e-12).fit(points, targets, weights / weights.sum())
    return Head(fit.coef_.reshape(targets.shape[1], -1), np.ravel(fit.intercept_))
