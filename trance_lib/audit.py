"""From labelled images to a model's shortcuts, their proof, and a repaired model."""

from __future__ import annotations

import numbers
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ._holder import checked_name, checked_seed
from ._utils.progress import progress
from ._utils.torch_state import plain_torch
from .auditing.hints import leading_first, measure_hints
from .auditing.labelled import labelled_images
from .auditing.mistakes import doubt_about_names, find_mistakes
from .auditing.own_concept import LEAST_AUROC, add_to, learn_concept, tcav_of
from .auditing.pixel_tests import MOST_PASSES, run_pixel_test
from .auditing.readings import Readings
from .auditing.scanning import scan
from .auditing.suspects import Suspect, find_suspects
from .concepts.naming import Vocabulary, name_galleries
from .concepts.prototypes import Gallery
from .concepts.selection import Concept, Selection, concept_numbers
from .models import SplitModel
from .models.activations import Images, as_set, read_batches
from .models.encoders import NAMER, load_namer
from .reducers.base import checked_count
from .storage.audit_file import SavedAudit, read_audit, write_audit

if TYPE_CHECKING:
    import pandas as pd
    from IPython.display import HTML
    from matplotlib.figure import Figure

    from .auditing.comparison import Comparison
    from .auditing.repair import Repair

BUDGET = 2000
LEAST_EFFECT = 0.05


class Audit:
    """Finds what sets each class's images apart, tests whether the model relies on it, and repairs the model.

    `layers` are searched, by default up to four that end at the model's cut, for `n_concepts` each. The tests on
    pixels take at most `budget` forward passes, up to 248 a suspect. To count as relied on, a suspect must move its
    class's probability by more than `least_effect`.
    """

    def __init__(
        self,
        model: SplitModel,
        layers: Sequence[str] | None = None,
        n_concepts: int | None = None,
        seed: int = 0,
        budget: int = BUDGET,
        least_effect: float = LEAST_EFFECT,
    ) -> None:
        if not isinstance(model, SplitModel):
            raise ValueError("The model must be split first: pass what load_model returns.")
        check_settings(n_concepts, seed, budget, least_effect)
        self.model, self.n_concepts, self.seed = model, n_concepts, checked_seed(seed)
        self.layers = [layers] if isinstance(layers, str) else layers and list(dict.fromkeys(map(str, layers)))
        self.budget, self.least_effect = budget, least_effect
        self._fitted: SavedAudit | None = None

    def __repr__(self) -> str:
        if self._fitted is None:
            return "Audit(not fitted)"
        images = f"{len(self.readings.labels)} images of {len(self.readings.classes)} classes"
        return f"Audit({len(self._suspects)} suspects in {images})"

    @plain_torch()
    def fit(self, images: Images, held_out: Images | None = None) -> Self:
        """Find the suspects of each class in labelled images, and test the leading ones.

        `held_out` images are for the tests alone, and best ones that the model was not trained on. Without them,
        three in ten of the images are held out.
        """
        images, left_out = as_set(self.model, images), dict[str, str]()
        given = labelled_images(self.model.classes, images, held_out, self.seed, left_out)
        for layer in self.layers or ():
            self.model.at(layer)  # refuses one that is unknown or flat, before any work
        in_order = sorted(self.layers, key=list(self.model.layers()).index) if self.layers else None
        readings = scan(self.model, given, in_order, self.n_concepts, self.seed, left_out)
        suspects = find_suspects(readings)
        for suspect in progress(suspects, "Close-ups"):
            suspect.hints = measure_hints(readings, suspect)
            readings.gallery(suspect.concept)
        settings = {name: getattr(self, name) for name in ("layers", "n_concepts", "seed", "budget", "least_effect")}
        self._fitted = SavedAudit(settings, readings, suspects, find_mistakes(readings), list(left_out.values()))
        for reason in self.left_out:
            warnings.warn(f"Left out: {reason}", stacklevel=3)
        if doubt := doubt_about_names(readings):
            warnings.warn(doubt, stacklevel=3)
        self._test_the_leading()
        return self

    @property
    def suspects(self) -> pd.DataFrame:
        """A row for each suspect, class by class: its rank, layer, shares, hints, effects and verdict."""
        from .auditing.tables import suspect_table

        return suspect_table(self.readings, self._suspects, self.least_effect)

    @property
    def shares(self) -> pd.DataFrame:
        """suspects x classes: the share of each class's images that carry each suspect."""
        from .auditing.tables import share_table

        return share_table(self.readings, self._suspects)

    @property
    def mistakes(self) -> pd.DataFrame:
        """For each common confusion, groups of images that go wrong more often, as held-out images show them."""
        from .auditing.tables import mistake_table

        return mistake_table(self.readings, self.records.mistakes)

    @property
    def left_out(self) -> list[str]:
        """The files, labels and classes that could not be used, and why."""
        return self.records.left_out

    def carriers(self, suspect: Concept) -> pd.DataFrame:
        """The images that carry a suspect, the strongest first: path, label, predicted, held_out and strength."""
        from .auditing.tables import carrier_table

        return carrier_table(self.readings, self._one(suspect))

    @plain_torch()
    def strength(self, suspect: Concept, images: Images) -> np.ndarray:
        """How much of a suspect each image has, in standard deviations. The images need no labels."""
        detector, parts = self.readings.detector(self._one(suspect).concept), []
        for _, inputs in read_batches(self.model, as_set(self.model, images), None, None):
            grids = self.readings.look(inputs, [detector.layer]).grids[detector.layer]
            parts.append(detector.strengths(detector.maps(grids))[:, 0].cpu().numpy())
        return np.concatenate(parts)

    @plain_torch()
    def test(self, suspects: Selection) -> pd.DataFrame:
        """Test these suspects on pixels, whatever the budget, and give their rows."""
        chosen = self._numbers(suspects)
        for number in progress(chosen, "Tests on pixels"):
            self._test(self._suspects[number])
        return self.suspects.loc[chosen]

    @plain_torch()
    def repair(self, suspects: Selection) -> Repair:
        """A network of the same architecture that ignores these suspects. The audited one is left as it is."""
        from .auditing.repair import repair, why_not_repairable

        chosen = {number: self._suspects[number] for number in self._numbers(suspects)}
        if not chosen:
            raise ValueError("Choose at least one suspect to remove: audit.suspects lists them.")
        unread = []
        for number, suspect in chosen.items() if not why_not_repairable(self.readings) else ():
            try:
                self._test(suspect)
            except OSError as error:
                unread.append(f"Suspect {number} could not be hidden or pasted. {error}")
        result = repair(self.readings, chosen)
        result.warnings.extend(unread)
        for worry in result.warnings:
            warnings.warn(worry, stacklevel=3)
        return result

    @plain_torch()
    def add_concept(
        self, name: str, examples: Images, counter_examples: Images | None = None, target: str | int | None = None
    ) -> int:
        """Make a suspect of your own from four or more images that show it, test it, and give its number.

        It is a suspect of `target`, by default the class that has most of it. Its row also has its TCAV score.
        """
        name, readings, classes = checked_name(name), self.readings, self.model.classes
        label = None if target is None else classes.outcome_of(classes.index(target))
        if label is not None and label not in readings.classes:
            raise ValueError(f"The audit has no images of {target!r}: choose one of its classes.")
        learned = learn_concept(readings, examples, counter_examples, self.seed)
        if learned.auroc < LEAST_AUROC:
            warnings.warn(
                f"Examples of {name!r} are told from the other images only weakly (AUROC {learned.auroc:.2f}): look at "
                "its close-ups. More examples help, and so do counter-examples if many of the audit's images show it.",
                stacklevel=3,
            )
        suspect = add_to(readings, learned, label)
        suspect.hints = measure_hints(readings, suspect) | tcav_of(readings, learned, suspect.label, self.seed)
        suspect.hints["examples_auroc"], readings.gallery(suspect.concept).name = learned.auroc, name
        self._suspects.append(suspect)
        self._test(suspect)
        return len(self._suspects) - 1

    @plain_torch()
    def compare(self, other: Audit) -> Comparison:
        """Set another model's audit of the same images beside this one."""
        from .auditing.comparison import Side, compare

        sides = Side(self.readings, self._suspects), Side(other.readings, other._suspects)
        return compare(*sides, self.least_effect, self.seed)

    def name_suspect(self, suspect: Concept, name: str) -> None:
        """The name shows in every view, stands for the number, and is saved."""
        self.readings.gallery(self._one(suspect).concept).name = checked_name(name)

    def suggest_names(self, vocabulary: Vocabulary | None = None, most: int = 16, model: str | Path = NAMER) -> None:
        """Let SigLIP name the `most` leading suspects, and the confirmed mistakes. Needs the `names` extra."""
        galleries = [self.readings.gallery(suspect.concept) for suspect in self._leading_first()[:most]]
        galleries += [mistake.gallery for mistake in self.records.mistakes if mistake.is_confirmed][:most]
        if galleries:
            name_galleries(galleries, vocabulary, load_namer(str(model), self.model.device))

    def plot(self, suspects: Selection | None = None, top: int = 3) -> Figure:
        """Close-ups of the given suspects, or of each class's `top`."""
        from .views.audits import suspect_gallery

        table = self.suspects
        shown = table[table["rank"] <= top][:24] if suspects is None else table.loc[self._numbers(suspects)]
        return suspect_gallery(shown, [self._galleries[number] for number in shown.index])

    def plot_overview(self, most: int = 16) -> Figure:
        """Classes against the leading suspects."""
        from .views.audits import overview

        leading = sorted(self._suspects.index(suspect) for suspect in self._leading_first()[:most])
        return overview(self.shares.loc[leading], [self._galleries[number] for number in leading])

    def plot_test(self, suspect: Concept) -> Figure:
        """A suspect hidden and pasted beside the controls, and what that does to the prediction."""
        from .views.audits import pixel_test

        row = self.test(suspect).iloc[0]
        return pixel_test(row, self._one(suspect).test, self.least_effect)

    def plot_mistakes(self, top: int = 6) -> Figure:
        """What the wrong images have or lack, the confirmed groups first."""
        from .views.audits import mistake_gallery

        shown = self.mistakes.sort_values("confirmed", ascending=False, kind="stable")[:top]
        return mistake_gallery(shown, [self.records.mistakes[number].gallery for number in shown.index])

    def page(self, audit_file: str | os.PathLike[str] | None = None, against: Audit | None = None) -> str:
        """The audit as one offline web page. With the `audit_file` that it is saved in, it offers `trance repair`."""
        from .report.audit_page import audit_page

        return audit_page(self, self._leading_first(), audit_file, against.compare(self) if against else None)

    def show(self) -> HTML:
        """The page, in a notebook."""
        from .report.rendering import in_a_frame

        return in_a_frame(self.page())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file. It holds small copies of all the images."""
        write_audit(path, self.records)

    @classmethod
    @plain_torch()
    def load(
        cls,
        path: str | os.PathLike[str],
        model: SplitModel | None = None,
        *,
        weights: str | os.PathLike[str] | None = None,
        device: str | None = None,
    ) -> Self:
        """Open a saved audit. Pass `model` if it was a module of your own, or `weights` if their file has moved."""
        saved = read_audit(path, model, weights, device)
        audit = cls(saved.readings.model, **saved.settings)
        audit._fitted = saved
        return audit

    @property
    def records(self) -> SavedAudit:
        """All that the audit found, as plain records."""
        if self._fitted is None:
            raise ValueError("The audit has seen no images yet: call fit(labelled_images) first.")
        return self._fitted

    @property
    def readings(self) -> Readings:
        """What is known of each image."""
        return self.records.readings

    @property
    def _suspects(self) -> list[Suspect]:
        return self.records.suspects

    @property
    def _galleries(self) -> list[Gallery]:
        return [self.readings.gallery(suspect.concept) for suspect in self._suspects]

    def _numbers(self, suspects: Selection) -> list[int]:
        numbered = [Gallery(number, [], [], 0, gallery.name) for number, gallery in enumerate(self._galleries)]
        return list(dict.fromkeys(concept_numbers(suspects, numbered, kind="suspect")))

    def _one(self, suspect: Concept) -> Suspect:
        return self._suspects[self._numbers([suspect])[0]]

    def _leading_first(self) -> list[Suspect]:
        return leading_first(self._suspects)

    def _test(self, suspect: Suspect) -> None:
        if suspect.test is None:
            suspect.test = run_pixel_test(self.readings, suspect, self.seed)

    def _test_the_leading(self) -> None:
        spent = 0
        for suspect in progress(self._leading_first(), "Tests on pixels"):
            if spent + MOST_PASSES <= self.budget or not self.readings.detector(suspect.concept).are_local:
                self._test(suspect)
                spent += suspect.test.passes if suspect.test else 0


def check_settings(n_concepts: Any, seed: Any, budget: Any, least_effect: Any) -> None:
    """Refuse bad settings before a model or an image is read."""
    checked_seed(seed)
    if n_concepts is not None:
        checked_count(n_concepts)
    if not isinstance(budget, numbers.Integral) or budget < 0:
        raise ValueError(f"The budget is a whole number of forward passes, 0 or more, not {budget!r}.")
    if not isinstance(least_effect, numbers.Real) or not 0 < float(least_effect) < 1:
        raise ValueError(f"least_effect is a change in probability, between 0 and 1, not {least_effect!r}.")
