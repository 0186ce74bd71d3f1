"""Suspects that the user defines, by example images or by an edit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...images import load_images
from ...importance.tcav import tcav_scores
from ...models import SplitModel, extract
from ...models.activations import to_rows
from ...reducers.sparse import sparse_vectors
from ..data.labelled import stratified_order
from ..data.reader import Grids, ImageReader
from ..intervene.edits import ImageEdit
from ..intervene.evaluation import Editor
from ..scan import ScanResult
from ..suspects import LOOK, MARK, OWN_EDIT, Suspect, suspect_of
from .detectors import (
    N_SHARPENINGS,
    Detectors,
    Whitening,
    image_means,
    separating_direction,
    sharpened,
    whole_picture_detectors,
)
from .mark_search import MarkSearch
from .scanning import add_concepts, run_batches, sample_grids
from .shortcuts import mark_suspects
from .statistics import otsu_threshold

MIN_EXAMPLES = 4  # two for each half of the cross-validation
# These five bound the time.
MAX_EXAMPLES = 200
N_REFERENCE_IMAGES = 200
N_EDITED_EXAMPLES = 40
N_GRADIENT_IMAGES = 24
N_CANDIDATE_PATTERNS = 16  # are sought in the examples, in each layer
# These four are judgements.
MIN_AUROC = 0.8
AUROC_TOLERANCE = 0.03  # Detectors this close to the best count as equally good.
MIN_CARRIER_OVERLAP = 0.8  # the intersection over union at which a mark replaces the concept that led to it
MAX_MARK_AREA = 0.5  # An edit that changes more of the pixels is a look.


class LearnedConcept(NamedTuple):
    detector: Detectors
    cross_validated_strengths: np.ndarray  # of the examples
    negative_strengths: np.ndarray  # cross-validated too
    auroc: float
    # For TCAV: the layer's activations where the concept is, and in random places.
    concept_rows: np.ndarray
    random_rows: np.ndarray


def suspect_from_examples(
    scan: ScanResult, reader: ImageReader, name: str, examples: Any, counter_examples: Any, label: int | None, seed: int
) -> Suspect:
    """If the examples turn out to show part of a mark, the suspect is the whole mark."""
    learned = _learn_concept(scan, reader, examples, counter_examples, seed)
    auroc = learned.auroc
    if counter_examples is None:
        auroc = _auroc_outside_its_class(learned, scan.labels[_reference_images(scan, seed)])
    if auroc < MIN_AUROC:
        raise ValueError(
            f"The examples of {name!r} differ only weakly from the other images (AUROC {auroc:.2f}), so the "
            "concept cannot be detected. Give more examples. If many audited images show it, give counter-examples too."
        )
    suspect = _add_to_scan(scan, reader, learned, label)
    hints = _tcav(scan, reader, learned, suspect.label, seed) | {"examples_auroc": auroc}
    if learned.detector.are_local:
        carried = suspect.carried(scan)
        search = MarkSearch(scan, reader, seed)
        search.search_among(suspect.label, carried)
        for mark in mark_suspects(scan, reader, search):
            n_both = (mark.carried(scan) & carried).sum()
            n_either = (mark.carried(scan) | carried).sum()
            if mark.label == suspect.label and n_both > MIN_CARRIER_OVERLAP * n_either:
                suspect = mark
    return replace(suspect, name=name, hints=hints)


def suspect_from_edit(
    scan: ScanResult, reader: ImageReader, name: str, edit: ImageEdit, label: int | None, seed: int
) -> Suspect:
    """Its carriers are the images that resemble edited ones."""
    cases = list(Editor(edit, reader.content).added(scan.shuffled(scan.searched, seed)[:N_EDITED_EXAMPLES]))
    edited = [case.edited for case in cases]
    unedited = [case.unedited for case in cases]
    changed_area = (torch.stack(edited) != torch.stack(unedited)).any(1).float().mean() if cases else 0
    if not changed_area:
        raise ValueError(f"The edit {name!r} changes nothing that the model sees. Does it return the new picture?")
    learned = _learn_concept(scan, reader, edited, unedited, seed)
    suspect = _add_to_scan(scan, reader, learned, label)
    kind = MARK if changed_area < MAX_MARK_AREA else LOOK
    return replace(suspect, name=name, kind=kind, about=OWN_EDIT, edit=edit, hints={"examples_auroc": learned.auroc})


@torch.no_grad()
def _learn_concept(
    scan: ScanResult, reader: ImageReader, examples: Any, counter_examples: Any, seed: int
) -> LearnedConcept:
    """The best detector in any layer. Without counter-examples, the audit's own images are used."""
    layers = scan.concept_layers
    reference = reader.grids(_reference_images(scan, seed), layers)
    positives = _example_grids(reader.model, examples, layers, "examples")
    negatives = reference
    if counter_examples is not None:
        negatives = _example_grids(reader.model, counter_examples, layers, "counter-examples")

    learners: list[_Learner] = [_WholePictureLearner(layers[0], reference[layers[0]])]
    learners += [_PatternLearner(layer, reference[layer], seed) for layer in layers]
    results = [_cross_validate(learner, positives[learner.layer], negatives[learner.layer]) for learner in learners]
    # Among equally good detectors, prefer a local one, because its concept can be cut out and tested.
    good_auroc = max(result.auroc for result in results) - AUROC_TOLERANCE
    return max(results, key=lambda result: (result.auroc >= good_auroc, result.detector.are_local, result.auroc))


def _reference_images(scan: ScanResult, seed: int) -> np.ndarray:
    searched = np.flatnonzero(scan.searched)
    return searched[stratified_order(scan.labels[searched], seed)][:N_REFERENCE_IMAGES]


def _auroc_outside_its_class(learned: LearnedConcept, labels: np.ndarray) -> float:
    """A shortcut is common in one class of the audited images, so that class does not count as counter-examples."""
    strengths = learned.negative_strengths
    commonest_in = max(np.unique(labels), key=lambda label: strengths[labels == label].mean())
    return float(np.mean(learned.cross_validated_strengths[:, None] > strengths[labels != commonest_in]))


def _example_grids(model: SplitModel, given: Any, layers: list[str], what: str) -> Grids:
    images = load_images(given).distinct()
    if not MIN_EXAMPLES <= len(images) <= MAX_EXAMPLES:
        raise ValueError(f"Give {MIN_EXAMPLES} to {MAX_EXAMPLES} different {what}, not {len(images)}.")
    sample = list(run_batches(model, images, np.arange(len(images)), layers))
    return {layer: sample_grids(sample, layer) for layer in layers}


@torch.no_grad()
def _add_to_scan(scan: ScanResult, reader: ImageReader, learned: LearnedConcept, label: int | None) -> Suspect:
    """Without a `label`, the suspect belongs to the class in which it is most common."""
    (concept,) = add_concepts(scan, reader, [learned.detector])
    strengths = scan.strengths[scan.searched, concept]
    labels = scan.labels[scan.searched]
    # The examples help to set the threshold, since few of the audit's images may be carriers.
    pooled = np.concatenate([learned.cross_validated_strengths, strengths])
    is_example = np.arange(len(pooled)) < len(learned.cross_validated_strengths)
    threshold = otsu_threshold(pooled, is_example).threshold
    if label is None:
        label = max(scan.classes, key=lambda each: np.mean(strengths[labels == each] > threshold))
    return replace(suspect_of(scan, label, concept), threshold=threshold)


@torch.enable_grad()
def _tcav(scan: ScanResult, reader: ImageReader, learned: LearnedConcept, label: int, seed: int) -> dict[str, float]:
    """The share of a class's images whose logit rises along the concept, and its p-value against random concepts."""
    model = reader.model.at(learned.detector.layer)
    members = np.flatnonzero(scan.labels == label)
    held_out_first = members[np.argsort(scan.searched[members], kind="stable")]
    gradients = []
    for batch in extract(model, reader.inputs(held_out_first[:N_GRADIENT_IMAGES])).batches():
        maps = batch.maps.clone().requires_grad_()
        logits = batch.head(to_rows(maps))
        if logits.shape[1] == 1:  # A single logit is for outcome 1, and against outcome 0.
            logits = torch.cat([-logits, logits], 1)
        gradient = torch.autograd.grad(logits[:, label].sum(), maps)[0]
        if model.has_tokens:  # The concept is a direction among standardised tokens.
            gradient = gradient * batch.maps.std(1, correction=0, keepdim=True)
        gradients.append(gradient.sum((2, 3)))
    scores, p_values = tcav_scores(
        [learned.concept_rows], learned.random_rows, torch.cat(gradients).cpu().numpy(), seed
    )
    return {"tcav": float(scores[0]), "tcav_p_value": float(p_values[0])}


@dataclass
class _WholePictureLearner:
    """Learns what the examples share as whole pictures."""

    layer: str
    reference: Tensor

    def fit(self, positives: Tensor, negatives: Tensor) -> Detectors:
        means = np.vstack([image_means(positives), image_means(negatives)])
        direction = separating_direction(means, np.arange(len(means)) < len(positives))
        return whole_picture_detectors(self.layer, direction[None], image_means(self.reference), positives.device)

    def rows_for_tcav(self, detector: Detectors, positives: Tensor) -> tuple[np.ndarray, np.ndarray]:
        return image_means(positives), image_means(self.reference)


@dataclass
class _PatternLearner:
    """Learns a pattern that lies somewhere in each example."""

    layer: str
    reference: Tensor
    seed: int

    @cached_property
    def _whitening(self) -> Whitening:
        return Whitening(self.reference, self.seed)

    def fit(self, positives: Tensor, negatives: Tensor) -> Detectors:
        rows = self._whitening(positives.flatten(0, 2))
        patterns = sparse_vectors(rows, min(N_CANDIDATE_PATTERNS, len(rows)), self.seed)
        candidates = self._whitening.detectors(self.layer, patterns)
        for _ in range(N_SHARPENINGS):
            candidates = sharpened(candidates, positives, self._whitening, len(positives))
        in_most_positives = np.quantile(_strengths(candidates, positives), 0.25, axis=0)
        in_typical_negative = np.median(_strengths(candidates, negatives), axis=0)
        return candidates.select(int((in_most_positives - in_typical_negative).argmax()))

    def rows_for_tcav(self, detector: Detectors, positives: Tensor) -> tuple[np.ndarray, np.ndarray]:
        cells = detector.maps(positives).flatten(1).argmax(1)
        at_peaks = positives.flatten(1, 2)[torch.arange(len(cells), device=cells.device), cells]
        return at_peaks.float().cpu().numpy(), self._whitening.rows[:1000].cpu().numpy()


_Learner = _WholePictureLearner | _PatternLearner


def _cross_validate(learner: _Learner, positives: Tensor, negatives: Tensor) -> LearnedConcept:
    """Score each half of the images with a detector that was fitted on the other half."""
    strengths = []
    negative_strengths = np.empty(len(negatives))
    aurocs = []
    for half in 0, 1:
        detector = learner.fit(positives[half::2], negatives[half::2])
        of_positives = _strengths(detector, positives[1 - half :: 2])
        of_negatives = _strengths(detector, negatives[1 - half :: 2])
        strengths.append(of_positives.ravel())
        negative_strengths[1 - half :: 2] = of_negatives.ravel()
        aurocs.append(np.mean(of_positives > of_negatives.T))
    detector = learner.fit(positives, negatives)
    concept_rows, random_rows = learner.rows_for_tcav(detector, positives)
    auroc = float(np.mean(aurocs))
    return LearnedConcept(detector, np.concatenate(strengths), negative_strengths, auroc, concept_rows, random_rows)


def _strengths(detectors: Detectors, grids: Tensor) -> np.ndarray:
    """images x concepts"""
    return detectors.strengths(detectors.maps(grids)).cpu().numpy()
