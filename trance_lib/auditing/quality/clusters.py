"""Images that belong on one side of a split: copies of one picture, and pictures of one patient."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ...images.folders import PARTS
from ...images.splits import parts_of
from ..data.audited_images import AuditedImages
from ..data.labelled import units_of
from ..findings import Finding, FlaggedImage
from ..scan import ScanResult
from .faults import LEAK, SPLIT_AGAIN, leak_severity
from .near_copies import clusters_of


@dataclass(frozen=True, eq=False)
class Clusters:
    """Arrays have an entry for each image. They are empty in an audit of an earlier release."""

    column: str  # the user's `keep_together`, or empty
    units: np.ndarray  # a number for each value of that column, such as each patient
    numbers: np.ndarray  # of the clusters: units, joined wherever they share a picture
    parts: np.ndarray  # indices into `PARTS`, as the images were split

    @classmethod
    def of(cls, data: AuditedImages, column: str | None, near_copies: list[tuple[int, int]]) -> Self:
        images = data.require_sources()
        units = units_of(images, column)
        cluster_of_unit = np.arange(len(units))
        for joined in clusters_of([(units[first], units[second]) for first, second in near_copies]):
            cluster_of_unit[joined] = joined[0]
        is_test = np.array(parts_of(images)) == "test"
        parts = data.held * np.where(is_test, PARTS.index("test"), PARTS.index("val"))
        return cls(column or "", units, pd.factorize(cluster_of_unit[units])[0], parts)


def clean_split(scan: ScanResult, clusters: Clusters, seed: int) -> pd.DataFrame:
    """Each cluster goes to the part of one of its images, drawn at random. So the parts keep about their sizes."""
    if not len(clusters.numbers):
        raise ValueError("An earlier release made this audit, and did not keep its clusters. Audit the images again.")
    if None in scan.data.paths:
        raise ValueError("A split lists files, and this audit has no paths. Audit a folder or a table of images.")
    shuffled = np.random.default_rng(seed).permutation(len(clusters.numbers))
    deciding_images = shuffled[np.unique(clusters.numbers[shuffled], return_index=True)[1]]
    parts = clusters.parts[deciding_images][clusters.numbers]
    names = {label: scan.class_name(label) for label in scan.classes}
    columns = {
        "path": scan.data.paths,
        "label": pd.Series(scan.labels).map(names),
        "cluster": clusters.numbers,
        "split": np.array(PARTS)[parts],
    }
    return pd.DataFrame(columns)


def shared_unit_findings(scan: ScanResult, clusters: Clusters) -> Iterator[Finding]:
    """Held-out images of a patient who has searched images too."""
    if not clusters.column:
        return
    is_shared = scan.held & np.isin(clusters.units, clusters.units[scan.searched])
    if not is_shared.any():
        return
    is_right = scan.predicted == scan.labels
    others = is_right[scan.held & ~is_shared]
    of_others = f"and on {others.mean():.0%} of the other {len(others)}" if len(others) else "and there are no others"
    yield Finding(
        LEAK,
        None,
        None,
        f"{is_shared.sum()} of the {scan.held.sum()} held-out images have the same “{clusters.column}” as an image "
        "that is not held out.",
        leak_severity(is_shared.sum(), scan.held.sum()),
        tuple(map(FlaggedImage, np.flatnonzero(is_shared).tolist())),
        f"The model is right on {is_right[is_shared].mean():.0%} of them, {of_others}.",
        SPLIT_AGAIN,
    )
