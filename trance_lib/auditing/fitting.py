"""The steps of an audit, in their order: prepare the images, scan them, find suspects, and test those."""

import os
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..images.lazy_image import LazyImage
from ..models import SplitModel
from ..models.activations import Images, as_set
from ..utils.cluster import connect
from ..utils.progress import progress
from ..utils.torch_state import plain_torch
from .data.labelled import Labelled, LeftOut, labelled_images
from .data.masks import GivenMasks, find_masks
from .data.reader import ImageReader
from .detect.confirmation import confirm
from .detect.galleries import gallery_of
from .detect.hints import measure_hints
from .detect.scanning import scan_images
from .detect.shortcuts import find_suspects, unexplained_sources, with_backgrounds_merged
from .intervene.budget import run_tests
from .intervene.edit_making import prepare_for_checks
from .intervene.proof import run_pixel_test
from .quality.clusters import Clusters
from .quality.faults import find_copies, find_doubtful_labels
from .quality.groups import groups_in
from .quality.mistakes import find_mistakes
from .quality.near_copies import near_copies
from .quality.plausibility import require_class_order
from .report import coverage
from .result import AuditResult, AuditSettings
from .scan import ScanResult
from .suspects import MARK, Suspect
from .workers import Workers


class PreparedImages(NamedTuple):
    given: Labelled
    group_columns: list[str]
    left_out: LeftOut
    keep_together: str | None
    mask_files: dict[LazyImage, Path]


@plain_torch()
def prepare_images(
    model: SplitModel,
    settings: AuditSettings,
    images: Images,
    held_out: Images | None,
    groups: str | Sequence[str],
    masks: str | os.PathLike[str] | None = None,
    keep_together: str | None = None,
) -> PreparedImages:
    """Label and split the images. This refuses whatever can be refused before the long work begins."""
    columns = [groups] if isinstance(groups, str) else list(groups or ())
    left_out: LeftOut = {}
    if not isinstance(keep_together, str | None):
        raise ValueError(f"keep_together is the name of one column, not {keep_together!r}.")
    given = labelled_images(model.classes, as_set(model, images), held_out, settings.seed, left_out, keep_together)
    groups_in(given.images, columns)  # refuses an unknown column
    for layer in settings.layers or ():
        model.at(layer)  # refuses a layer that is unknown or has no map
    mask_files = {} if masks is None else find_masks(given.images, masks)
    return PreparedImages(given, columns, left_out, keep_together, mask_files)


@plain_torch()
def run_audit(
    model: SplitModel,
    settings: AuditSettings,
    images: PreparedImages,
    scheduler: str | None = None,
    resume: str | os.PathLike[str] | None = None,
) -> AuditResult:
    """`Audit.fit` describes the arguments. Whatever was left out is reported in warnings too."""
    given, group_columns, left_out, keep_together, mask_files = images
    seed = settings.seed
    layers = sorted(settings.layers, key=list(model.layers()).index) if settings.layers else None
    with connect(scheduler) if scheduler else nullcontext() as client:
        workers = Workers(client, Path(resume).expanduser() if resume else None)
        scan, reader = scan_images(model, given, layers, settings.n_concepts, seed, left_out, workers)
        require_class_order(scan.data, scan.labels, scan.predicted, len(model.classes))
        scan.data.groups = groups_in(scan.data.require_sources(), group_columns)
        if mask_files:
            scan.masks = GivenMasks.read(scan.data.require_sources(), mask_files, left_out)
        pairs = near_copies(scan.thumbnail, scan.labels)
        clusters = Clusters.of(scan.data, keep_together, pairs)
        copies = find_copies(scan, given, pairs)
        if given.is_drawn:  # A near copy that is no longer held out takes the rest of its cluster along.
            scan.data.held &= ~np.isin(clusters.numbers, clusters.numbers[scan.searched])
        suspects, why_no_attributes = find_suspects(scan, reader, seed, workers)
        for suspect in progress(suspects, "Close-ups"):
            _describe(scan, reader, suspect)
        run_tests(scan, reader, suspects, seed, settings.least_effect, settings.budget, workers)
        suspects = with_backgrounds_merged(scan, suspects, settings.least_effect)

    result = AuditResult(
        settings,
        scan,
        ImageReader(model, scan.data),  # without the cache, which only speeds up the search
        suspects,
        sources=unexplained_sources(scan, reader, suspects, seed),
        mistakes=find_mistakes(scan, suspects),
        copies=copies,
        doubtful=find_doubtful_labels(scan, suspects, seed),
        left_out=list(left_out.values()),
        class_gaps=coverage.class_gaps(given, scan),
        why_no_attributes=why_no_attributes,
        clusters=clusters,
        other_files=list(map(str, mask_files.values())),
    )
    if incompleteness := coverage.incompleteness(result):
        warnings.warn(incompleteness, stacklevel=5)
    for reason in result.left_out:
        warnings.warn(f"Left out: {reason}", stacklevel=5)
    return result


def add_suspect(result: AuditResult, suspect: Suspect) -> int:
    """Describe, confirm and test a suspect that the user defined, and return its number."""
    _describe(result.scan, result.reader, suspect)
    confirm(result.scan, [suspect])
    result.suspects.append(suspect)
    finish_test(result, suspect)
    if suspect.kind == MARK:
        prepare_for_checks(result.scan, result.reader, suspect, result.settings.seed)
    return len(result.suspects) - 1


def finish_test(result: AuditResult, suspect: Suspect) -> None:
    """Test a suspect whatever the budget, unless it has had a full test."""
    if suspect.test is None or suspect.test.was_cut_short:
        settings = result.settings
        suspect.test = run_pixel_test(result.scan, result.reader, suspect, settings.seed, settings.least_effect)


def _describe(scan: ScanResult, reader: ImageReader, suspect: Suspect) -> None:
    if "same_place" not in suspect.hints:
        suspect.hints = measure_hints(scan, suspect) | suspect.hints
    gallery_of(scan, reader, suspect.concept)
