"""All that an audit found. A saved audit holds this, and its tables, page, repairs and checks are made from it."""

import hashlib
import numbers
from dataclasses import dataclass
from pathlib import Path

from ..images import ImageSet
from ..models import SplitModel
from ..utils.validation import checked_count, checked_seed
from .data.reader import ImageReader
from .detect.sources import SourceDifference
from .findings import Finding, shortcut_findings
from .quality.clusters import Clusters, shared_unit_findings
from .quality.faults import Copy, data_findings
from .quality.groups import group_findings
from .quality.mistakes import Mistake
from .scan import ScanResult
from .suspects import Suspect

LEAST_EFFECT = 0.05  # a judgement, which the user can change


@dataclass(frozen=True)
class AuditSettings:
    """The parameters of `Audit`. Bad ones are refused at once, before a model or an image is read."""

    layers: list[str] | None = None
    n_concepts: int | None = None
    seed: int = 0
    budget: int | None = None
    least_effect: float = LEAST_EFFECT

    def __post_init__(self) -> None:
        checked_seed(self.seed)
        if self.n_concepts is not None:
            checked_count(self.n_concepts)
        if self.budget is not None and (not isinstance(self.budget, numbers.Integral) or self.budget < 0):
            raise ValueError(f"The budget is a whole number of forward passes, 0 or more, not {self.budget!r}.")
        if not isinstance(self.least_effect, numbers.Real) or not 0 < float(self.least_effect) < 1:
            raise ValueError(f"least_effect is a change in probability, between 0 and 1, not {self.least_effect!r}.")


@dataclass(eq=False)
class AuditResult:
    """A suspect's number is its position in `suspects`."""

    settings: AuditSettings
    scan: ScanResult
    reader: ImageReader
    suspects: list[Suspect]
    mistakes: list[Mistake]
    sources: list[SourceDifference]
    copies: list[Copy]
    doubtful: list[tuple[int, int]]  # images that may be mislabelled, each with the class that it resembles
    left_out: list[str]  # a sentence for each file, label or class that could not be used
    class_gaps: list[str]  # sentences about the classes that were left out, wholly or largely
    why_no_attributes: str  # empty if they were sought
    clusters: Clusters
    other_files: list[str]  # the masks; and for a loaded audit, its tables and the images that were left out

    @property
    def model(self) -> SplitModel:
        return self.reader.model

    @property
    def has_different_sources(self) -> bool:
        return any(source.is_clear for source in self.sources)

    def shortcut_findings(self) -> list[Finding]:
        return shortcut_findings(self.scan, self.suspects, self.sources, self.settings.least_effect)

    def findings(self) -> list[Finding]:
        """The most severe first."""
        found = self.shortcut_findings()
        found += data_findings(self.scan, self.copies, self.doubtful)
        found += shared_unit_findings(self.scan, self.clusters)
        found += group_findings(self.scan, self.suspects)
        return sorted(found, key=lambda finding: -finding.severity)

    @property
    def files(self) -> list[str]:
        """Every file that the audit read: the model's, the images with those that were left out, and their tables."""
        images = self.scan.data.sources or ImageSet([])
        contexts = {source.context for source in images.sources}
        offered = ImageSet(member for context in contexts for member in context.members)
        read: list[str | Path] = [*self.model.files, *images.files, *offered.files, *self.other_files]
        read += [copy.path for copy in self.copies if copy.path]
        return sorted({str(Path(path).absolute()) for path in set(read)})

    @property
    def fingerprint(self) -> str:
        """A hash of the model, the images and the suspects. With the same one, a suspect has the same number."""
        suspects = [(each.label, each.concept, f"{each.threshold:.4g}") for each in self.suspects]
        return hashlib.sha256(f"{self.model.weights_hash}{self.scan.data.digests}{suspects}".encode()).hexdigest()[:8]
