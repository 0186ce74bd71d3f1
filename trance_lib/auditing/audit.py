"""From labelled images to a model's shortcuts, their proof, and a repaired model."""

from __future__ import annotations

import numbers
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image

from ..concepts.naming import Vocabulary
from ..concepts.prototypes import Gallery
from ..concepts.record import Concept, Selection, concept_numbers
from ..models import SplitModel
from ..models.activations import Images, as_set, read_batches
from ..models.encoders import NAMER
from ..utils.progress import progress
from ..utils.torch_state import plain_torch
from ..utils.validation import checked_name, checked_seed
from .check import Check, check_model
from .comparison import Comparison, compare
from .detect.layers import strengths_in_images
from .detect.own_concept import suspect_from_edit, suspect_from_examples
from .fitting import add_suspect, finish_test, prepare_images, run_audit
from .intervene.edits import ImageEdit, UserEdit
from .intervene.regions import regions_in_inputs
from .quality.clusters import clean_split
from .quality.groups import group_table
from .repair.augmentation import Augmentation
from .repair.repairer import Repairer, RepairSettings
from .repair.result import Repair
from .repair.tuning import Start
from .report import coverage, tables
from .report.names import MAX_NAMED, named_galleries, suggest_names
from .result import LEAST_EFFECT, AuditResult, AuditSettings
from .storage.audit_file import read_audit, write_audit
from .storage.moved import Folders
from .suspects import BACKGROUND, OWN_EDIT, Suspect, by_priority

if TYPE_CHECKING:
    import pandas as pd
    from IPython.display import HTML
    from matplotlib.figure import Figure

MAX_PLOTTED_SUSPECTS = 24  # as many as a figure can show


class Audit:
    """Finds what sets each class's images apart, tests whether the model relies on it, and repairs the model.

    Parameters
    ----------
    model : SplitModel
        What `load_model` returns.
    layers : list of str, optional
        Those to search for concepts; by default up to four that end at the model's cut.
    n_concepts : int, optional
        In each layer.
    seed : int
    budget : int, optional
        The most forward passes for the tests on pixels. By default whatever may be a finding is tested until
        that is decided, and the leading parts briefly. A large budget tests the other parts too.
    least_effect : float
        To count as relied on, a suspect must change its class's probability, or the answer, by more than this.

    Examples
    --------
    >>> tl.Audit(model, budget=500)
    Audit(not fitted)
    """

    def __init__(
        self,
        model: SplitModel,
        layers: Sequence[str] | None = None,
        n_concepts: int | None = None,
        seed: int = 0,
        budget: int | None = None,
        least_effect: float = LEAST_EFFECT,
    ) -> None:
        _require_split(model)
        if isinstance(layers, str):
            layers = [layers]
        self.model = model
        self.layers = list(dict.fromkeys(map(str, layers))) if layers else None
        self.n_concepts = n_concepts
        self.seed = checked_seed(seed)
        self.budget = budget
        self.least_effect = least_effect
        self._settings()  # refuses bad ones
        self._result: AuditResult | None = None

    def __repr__(self) -> str:
        if self._result is None:
            return "Audit(not fitted)"
        scan = self.result.scan
        images = f"{len(scan.labels)} images of {len(scan.classes)} classes"
        state = "incomplete; " if self.gaps else ""
        return f"Audit({state}{len(self.result.suspects)} suspects in {images})"

    def fit(
        self,
        images: Images,
        held_out: Images | None = None,
        groups: str | Sequence[str] = (),
        *,
        masks: str | os.PathLike[str] | None = None,
        keep_together: str | None = None,
        scheduler: str | None = None,
        resume: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Find what is wrong with a model and its labelled images, and test the leading suspects.

        Parameters
        ----------
        images
            Whatever `load_images` takes, with labels.
        held_out : optional
            Images for the tests alone, and best ones that the model was not trained on. By default a split column or
            train and val folders decide; without those, three in ten of each class are held out.
        groups : str or list of str, optional
            Columns of the images' table, such as the hospital. Each becomes a suspect, under its own name.
        masks : path, optional
            A folder with an outline of each image's subject, under the image's name. Swaps of the background use them.
        keep_together : str, optional
            A column, such as the patient, whose images belong on one side of the split.
        scheduler : str, optional
            The address of a Dask cluster, whose workers see the same files, to scan and test on.
        resume : path, optional
            A folder for the finished parts of the scan, from which an interrupted fit goes on.

        Returns
        -------
        Audit
            This one.

        Examples
        --------
        >>> tl.Audit(model, n_concepts=4, budget=0).fit(images).shares.columns.tolist()
        ['upright', 'inverted']
        """
        prepared = prepare_images(self.model, self._settings(), images, held_out, groups, masks, keep_together)
        self._result = run_audit(self.model, self._settings(), prepared, scheduler, resume)
        return self

    @property
    def findings(self) -> pd.DataFrame:
        """What is wrong, the most severe first. It is empty for a sound model on sound data, but read `gaps` too.

        Returns
        -------
        pandas.DataFrame
            With the columns `kind`, `class`, `suspect` (a row of `suspects`, or missing) and `text`.
        """
        return tables.finding_table(self.result.scan, self.result.findings())

    def images_of(self, finding: int) -> pd.DataFrame:
        """The images that a finding is about.

        Parameters
        ----------
        finding : int
            A row of `findings`.

        Returns
        -------
        pandas.DataFrame
            Each image's path, label and prediction, and whether it is held out. A shortcut's have their `strength`;
            the others a `note`, and the path of their `copy` if that is the fault.

        Examples
        --------
        >>> audit.images_of(0).label.iloc[0]
        'upright'
        """
        findings = self.result.findings()
        if not isinstance(finding, numbers.Integral) or not 0 <= finding < len(findings):
            raise ValueError(f"There is no finding {finding!r}: audit.findings has {len(findings)}, counted from 0.")
        chosen = findings[finding]
        if chosen.suspect is not None and not chosen.images:
            return self.carriers(chosen.suspect)
        return tables.flagged_table(self.result.scan, chosen)

    @property
    def groups(self) -> pd.DataFrame:
        """Accuracy by the `groups` of the fit, and by class.

        Returns
        -------
        pandas.DataFrame
            A row for each column, group and class: its `images`, how many are `held_out`, and their `accuracy` from
            `low` to `high`. `predicts` is how well the column tells that class from the rest, from 0 to 1, and
            `suspects` are those that go with the group.
        """
        return group_table(self.result.scan, self.result.suspects)

    @property
    def suspects(self) -> pd.DataFrame:
        """Everything that sets a class's images apart, class by class.

        Returns
        -------
        pandas.DataFrame
            A row for each suspect. Its `verdict` says whether the model relies on it. "How the audit works", in the
            manual, explains every column.
        """
        return tables.suspect_table(self.result.scan, self.result.suspects, self.least_effect)

    @property
    def shares(self) -> pd.DataFrame:
        """suspects x classes: the share of each class's images that carry each suspect."""
        return tables.share_table(self.result.scan, self.result.suspects)

    @property
    def mistakes(self) -> pd.DataFrame:
        """For the common confusions, the suspects that the wrong held-out images have or lack more often."""
        return tables.mistake_table(self.result.scan, self.result.mistakes)

    @property
    def images(self) -> pd.DataFrame:
        """The audited images by their numbers: each one's path, label and prediction, and whether it is held out."""
        return tables.image_table(self.result.scan)

    @property
    def left_out(self) -> list[str]:
        """The files, labels and classes that could not be used, and why."""
        return self.result.left_out

    @property
    def gaps(self) -> list[str]:
        """What could not be searched or tested, a sentence each. Only without any is "no findings" an all-clear."""
        return coverage.gaps(self.result)

    def clean_split(self) -> pd.DataFrame:
        """The audited images, split so that no picture and no value of `keep_together` is on two sides.

        Images stay in their part unless their cluster spans several. Exact copies are listed once.

        Returns
        -------
        pandas.DataFrame
            With the columns `path`, `label`, `cluster` and `split`, which is train, val or test.

        Examples
        --------
        >>> audit.clean_split().columns.tolist()
        ['path', 'label', 'cluster', 'split']
        """
        return clean_split(self.result.scan, self.result.clusters, self.seed)

    def carriers(self, suspect: Concept) -> pd.DataFrame:
        """The images that carry a suspect, the strongest first.

        Parameters
        ----------
        suspect : int or str
            A row of `suspects`, or its name.

        Returns
        -------
        pandas.DataFrame
            A row an image.

        Examples
        --------
        >>> audit.carriers(0).columns.tolist()
        ['path', 'label', 'predicted', 'held_out', 'strength']
        """
        return tables.carrier_table(self.result.scan, self._one(suspect))

    @plain_torch()
    def strength(self, suspect: Concept, images: Images) -> np.ndarray:
        """How much of a suspect any images have.

        Parameters
        ----------
        suspect : int or str
            A row of `suspects`, or its name.
        images
            Whatever `load_images` takes. They need no labels.

        Returns
        -------
        numpy.ndarray
            One number an image: more is stronger.

        Examples
        --------
        >>> audit.strength(0, images[:5]).shape
        (5,)
        """
        return strengths_in_images(self.model, self.result.scan.detector(self._one(suspect).concept), images)

    @plain_torch()
    def regions(self, suspect: Concept, images: Images) -> np.ndarray:
        """Where a suspect lies in any images.

        Parameters
        ----------
        suspect : int or str
        images
            Whatever `load_images` takes. They need no labels.

        Returns
        -------
        numpy.ndarray
            images x height x width, from 0 to 1, over the network's input. It is 0 throughout where a mark or a
            look is absent, and 1 throughout where a look is present.

        Examples
        --------
        >>> audit.regions(0, "demo/misjudged.png").shape
        (1, 96, 96)
        """
        chosen = self._one(suspect)
        result = self.result
        if chosen.kind != BACKGROUND and not result.scan.detector(chosen.concept).are_local:
            is_carrier = self.strength(suspect, images) > chosen.threshold
            return is_carrier[:, None, None] * np.ones(self.model.preprocess.probe.shape[2:], np.float32)
        batches = read_batches(self.model, as_set(self.model, images), None, None)
        return np.concatenate([regions_in_inputs(result.scan, result.reader, chosen, inputs) for _, inputs in batches])

    @plain_torch()
    def test(self, suspects: Selection) -> pd.DataFrame:
        """Test suspects on pixels until that is decided or the images run out, whatever the budget.

        Parameters
        ----------
        suspects : int, str or a list of those

        Returns
        -------
        pandas.DataFrame
            Their rows of `suspects`.

        Examples
        --------
        >>> audit.test(0).verdict[0]
        'relied on'
        """
        chosen = self._numbers(suspects)
        for number in progress(chosen, "Tests on pixels"):
            finish_test(self.result, self.result.suspects[number])
        return self.suspects.loc[chosen]

    @plain_torch()
    def repair(
        self,
        suspects: Selection,
        method: str = "auto",
        start: Start | None = None,
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
    ) -> Repair:
        """A network of the same architecture that ignores these suspects. The audited one is left as it is.

        Parameters
        ----------
        suspects : int, str or a list of those
        method : {"auto", "head", "tune", "balance"}
            "head" changes the last layer as little as it can, in seconds. "tune" trains the network on edited images.
            "balance" fits a last layer as if every class had the suspects equally often, and needs no edit.
            "auto" balances attributes, styles and groups. For the rest it tries "head", and goes on to "tune" unless
            that ends the reliance on the fitted images.
        start : model, module, state dict or path, optional
            The weights that tuning or balancing begins from. Their head may have other classes. By default they are
            the pretrained weights of a model that was loaded by name, and else the audited ones.
        epochs, learning_rate : optional
            For tuning: by default 4 at most, and 1e-4, or 3e-5 for a transformer.

        Returns
        -------
        Repair
            Read its `verdict` first.

        Examples
        --------
        >>> audit.repair(0, method="head").verdict in ("helps", "harms", "unclear")
        True
        """
        settings = RepairSettings(method, start, epochs, learning_rate)
        repair = Repairer(self.result, self._chosen(suspects)).run(settings)
        if repair.verdict != "helps":
            warnings.warn(repair.summary, stacklevel=3)
        return repair

    @plain_torch()
    def check(
        self,
        model: SplitModel,
        suspects: Selection | None = None,
        images: Images | None = None,
        *,
        strict: bool = False,
    ) -> Check:
        """Ask whether another model relies on this audit's shortcuts. It only runs their tests.

        Parameters
        ----------
        model : SplitModel
            What `load_model` returns, of any architecture with these classes.
        suspects : int, str or a list of those, optional
            By default the shortcuts among the findings, and your own edits. One without an edit is tested on the
            real images that break its pattern.
        images : optional
            Labelled images to add the suspects to; by default the held-out ones.
        strict : bool
            Call an undecided check failed. It does not pass either way.

        Returns
        -------
        Check
            With `passed`, `summary` and `table`.

        Raises
        ------
        ValueError
            If it cannot test: there are too few images, the model is near chance or has its
            classes in another order, or the audit left out a class.

        Examples
        --------
        >>> audit.check(model).passed
        False
        """
        _require_split(model)
        chosen = None if suspects is None else self._chosen(suspects)
        return replace(check_model(self.result, model, chosen, images), strict=strict)

    @plain_torch()
    def augmentation(self, suspects: Selection) -> Callable[[Any, Any], Any]:
        """The edits of `repair(method="tune")`, for a training loop of your own.

        Parameters
        ----------
        suspects : int, str or a list of those

        Returns
        -------
        callable
            `f(picture, label)`, which gives the picture with a suspect put in just so often that every class has it
            alike. Apply it before resizing and normalising. It is seeded, and works in a `DataLoader`'s workers.

        Examples
        --------
        >>> audit.augmentation(0)(images[0], "inverted").size == images[0].size
        True
        """
        return Augmentation.of(self.result, list(self._chosen(suspects).values()))

    @plain_torch()
    def add_concept(
        self, name: str, examples: Images, counter_examples: Images | None = None, target: str | int | None = None
    ) -> int:
        """Make a suspect of your own from images that show it, and test it.

        Parameters
        ----------
        name : str
        examples
            4 to 200 images that show it.
        counter_examples : optional
            Images that do not; by default the audited ones.
        target : str or int, optional
            The class that it is a suspect of; by default the one that has most of it.

        Returns
        -------
        int
            Its row in `suspects`, which also has its TCAV score.

        Examples
        --------
        >>> number = audit.add_concept("a ruler", list(audit.carriers(0).path[:8]))
        >>> audit.suspects["class"][number]
        'upright'
        """
        result = self.result
        suspect = suspect_from_examples(
            result.scan, result.reader, checked_name(name), examples, counter_examples, self._label(target), self.seed
        )
        return add_suspect(result, suspect)

    @plain_torch()
    def add_edit(
        self, name: str, edit: Callable[[Image.Image], Image.Image] | ImageEdit, target: str | int | None = None
    ) -> int:
        """Make a suspect of an edit of your own, and prove it like any other.

        Parameters
        ----------
        name : str
        edit : callable
            From a PIL image to one of the same size with the suspect in it. It is not saved with the audit:
            after loading one, give it again under the same name.
        target : str or int, optional
            The class that it is a suspect of; by default the one whose images look most as if they had had it.

        Returns
        -------
        int
            Its row in `suspects`.

        Examples
        --------
        >>> number = audit.add_edit("grey", lambda picture: picture.convert("L").convert("RGB"), "upright")
        """
        result = self.result
        name = checked_name(name)
        if not isinstance(edit, ImageEdit):
            edit = UserEdit(edit)
        for number, suspect in enumerate(result.suspects):
            if suspect.about == OWN_EDIT and suspect.edit is None and suspect.name == name:
                suspect.edit = edit
                return number
        suspect = suspect_from_edit(result.scan, result.reader, name, edit, self._label(target), self.seed)
        return add_suspect(result, suspect)

    def compare(self, other: Audit) -> Comparison:
        """Match this audit's suspects with those of another model.

        Parameters
        ----------
        other : Audit
            Of the same images. `Repair.model` can be audited again for this.

        Returns
        -------
        Comparison

        Examples
        --------
        >>> set(audit.compare(audit).table["only"])
        {''}
        """
        return compare(self.result, other.result)

    def name_suspect(self, suspect: Concept, name: str) -> None:
        """Give a suspect a name, which shows in every view, stands for its number, and is saved.

        Parameters
        ----------
        suspect : int or str
            A row of `suspects`, or its name.
        name : str

        Examples
        --------
        >>> audit.name_suspect(0, "the ruler")
        >>> audit.carriers("the ruler").empty
        False
        """
        self._one(suspect).name = checked_name(name)

    def suggest_names(
        self, vocabulary: Vocabulary | None = None, most: int = MAX_NAMED, model: str | Path = NAMER
    ) -> None:
        """Let a model name the leading suspects and the confirmed mistakes. Needs the `names` extra.

        Parameters
        ----------
        vocabulary : list of str or path, optional
            Phrases, or a file with one on each line. By default the bundled ones.
        most : int
            Of each.
        model : str or path
            A model of images and text, on the Hub or in a folder. The default, SigLIP, is 813 MB.

        Examples
        --------
        >>> audit.suggest_names(["a ruler", "sky", "a tower"])
        """
        suggest_names(self.result, vocabulary, most, model)

    def plot(self, suspects: Selection | None = None, top: int = 3) -> Figure:
        """Draw close-ups of some suspects, a row each.

        Parameters
        ----------
        suspects : int, str or a list of those, optional
        top : int
            Without `suspects`: so many of each class.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> audit.plot(0).savefig("suspect.png")
        """
        from .report.figures import suspect_gallery

        table = self.suspects
        if suspects is None:
            shown = table[table["rank"] <= top][:MAX_PLOTTED_SUSPECTS]
        else:
            shown = table.loc[self._numbers(suspects)]
        return suspect_gallery(shown, named_galleries(self.result, shown.index))

    def plot_overview(self, most: int = 16) -> Figure:
        """Draw how many of each class's images carry the leading suspects.

        Parameters
        ----------
        most : int
            Suspects.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> audit.plot_overview(4).savefig("overview.png")
        """
        from .report.figures import overview

        leading = sorted(by_priority(self.result.suspects)[:most])
        return overview(self.shares.loc[leading], named_galleries(self.result, leading))

    def plot_test(self, suspect: Concept) -> Figure:
        """Draw a suspect hidden and pasted beside the controls, and what that does to the prediction.

        Parameters
        ----------
        suspect : int or str
            A row of `suspects`, or its name.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> audit.plot_test(0).savefig("proof.png")
        """
        from .report.figures import pixel_test

        row = self.test(suspect).iloc[0]
        return pixel_test(row, self._one(suspect).test, self.least_effect)

    def plot_mistakes(self, top: int = 6) -> Figure:
        """Draw what the wrong images have or lack, the confirmed groups first.

        Parameters
        ----------
        top : int
            Rows of `mistakes`.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = audit.plot_mistakes() if len(audit.mistakes) else None
        """
        from .report.figures import mistake_gallery

        shown = self.mistakes.sort_values("confirmed", ascending=False, kind="stable")[:top]
        return mistake_gallery(shown, [self.result.mistakes[number].gallery for number in shown.index])

    def page(
        self, audit_file: str | os.PathLike[str] | None = None, against: Audit | None = None, *, pictures: bool = True
    ) -> str:
        """The audit as one offline web page.

        Parameters
        ----------
        audit_file : path, optional
            Where the audit is saved. With it, the page offers the command that repairs the model.
        against : Audit, optional
            An earlier one of the same images, to compare with.
        pictures : bool
            False leaves out every image and path.

        Returns
        -------
        str
            HTML.

        Examples
        --------
        >>> "data:image" in audit.page(pictures=False)
        False
        """
        from .report.page import audit_page

        comparison = against.compare(self) if against else None
        return audit_page(self.result, audit_file, comparison, pictures)

    def show(self) -> HTML:
        """The page, in a notebook.

        Returns
        -------
        IPython.display.HTML

        Examples
        --------
        >>> page = audit.show()
        """
        from ..report.rendering import in_a_frame

        return in_a_frame(self.page())

    def save(self, path: str | os.PathLike[str], *, pictures: bool = True) -> None:
        """Write one file, which holds small copies of all the images.

        A file that it replaces is kept as NAME.earlier-N.SUFFIX.

        Parameters
        ----------
        path : str or path
        pictures : bool
            False leaves out every image and path. A check or a repair then needs the images again.

        Examples
        --------
        >>> audit.save("private.audit", pictures=False)
        """
        write_audit(path, self.result, pictures)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        model: SplitModel | None = None,
        *,
        weights: str | os.PathLike[str] | None = None,
        device: str | None = None,
        image_folder: Folders | None = None,
        with_model: bool = True,
    ) -> Self:
        """Open a saved audit.

        Parameters
        ----------
        path : str or path
        model : SplitModel, optional
            The audited one, if it was a module of your own.
        weights, image_folder : path, optional
            Where the audited weights are now, and the folder or folders of the images, if they have moved.
        device : str, optional
        with_model : bool
            False opens it without the audited weights, which is enough for its tables, `check` and `compare`.

        Returns
        -------
        Audit

        Examples
        --------
        >>> tl.Audit.load("audit.audit", with_model=False).findings.kind[0]
        'mark'
        """
        result = read_audit(path, model, weights, device, image_folder, with_model or model is not None)
        audit = cls(result.model, **asdict(result.settings))
        audit._result = result
        return audit

    @property
    def result(self) -> AuditResult:
        """All that the audit found, in the library's own records. These may change in any release.

        :meta private:
        """
        if self._result is None:
            raise ValueError("The audit has seen no images yet: call fit(labelled_images) first.")
        self._result.settings = self._settings()  # They may have been changed since the fit.
        return self._result

    def _settings(self) -> AuditSettings:
        return AuditSettings(self.layers, self.n_concepts, self.seed, self.budget, self.least_effect)

    def _numbers(self, suspects: Selection) -> list[int]:
        """One concept may be a suspect of several classes. A name that those share stands for the first."""
        galleries = []
        seen = set()
        for number, suspect in enumerate(self.result.suspects):
            key = suspect.name, suspect.concept
            galleries.append(Gallery(number, [], [], 0, "" if key in seen else suspect.name))
            seen.add(key)
        return list(dict.fromkeys(concept_numbers(suspects, galleries, kind="suspect")))

    def _one(self, suspect: Concept) -> Suspect:
        return self.result.suspects[self._numbers([suspect])[0]]

    def _chosen(self, suspects: Selection) -> dict[int, Suspect]:
        chosen = {number: self.result.suspects[number] for number in self._numbers(suspects)}
        if not chosen:
            raise ValueError("Choose at least one suspect: audit.findings names those that matter.")
        return chosen

    def _label(self, target: str | int | None) -> int | None:
        if target is None:
            return None
        label = self.model.classes.outcome_of(self.model.classes.index(target))
        if label not in self.result.scan.classes:
            raise ValueError(f"The audit has no images of {target!r}: choose one of its classes.")
        return label


def _require_split(model: object) -> None:
    if not isinstance(model, SplitModel):
        raise ValueError("The model must be split first: pass what load_model returns.")
