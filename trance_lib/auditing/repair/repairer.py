"""Making a repair: which method to use, and the held-out evidence on its result."""

import copy
import numbers
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ...models import SplitModel, load_model
from ...utils.messages import unknown
from ..findings import four_groups
from ..intervene.budget import SHORT_TEST_IMAGES
from ..intervene.edit_making import NoEdit, edit_of, has_no_edit, is_judged_on_real_images
from ..intervene.evaluation import Classifier
from ..intervene.pixel_tests import MAX_EDITED_IMAGES, NOT_RELIED_ON, NOT_TESTED, RELIED_ON, EditResult, PixelTest
from ..intervene.proof import images_to_edit, run_pixel_test, with_audited_success_rates
from ..quality.groups import accuracy_by_group
from ..quality.plausibility import require_class_order
from ..result import AuditResult
from ..suspects import LOOK, MARK, Suspect
from .augmentation import Augmentation
from .balancing import Balanced, Balancing, group_weights
from .evidence import (
    NewPredictions,
    against_moved_threshold,
    groups_of,
    known_groups_that_fell,
    lost_auc,
    table_of,
    unmeasured_groups,
    unrelated_photographs_changed,
)
from .refitting import (
    Head,
    calibrated,
    class_balancing_weights,
    estimate_shifts,
    fit_probe,
    project_out,
    varies_within_classes,
)
from .result import Repair
from .tuning import Start, Tuning, started_from
from .verdict import MIN_GROUP_SIZE, judge

METHODS = ("auto", "head", "tune", "balance")
# These four are judgements.
CONTROL_PENALTY = 30.0
MIN_EXCEPTIONS = 3  # images that break a suspect's pattern, to learn from where it has no edit
MAX_IMAGE_WEIGHT = 10.0  # in tuning, where one image would otherwise decide its batch
MAX_RESISTED_EFFECT = 0.3  # A model that a suspect moves by less has mostly withstood it, as after an earlier repair.
SOURCES_DIFFER = "The held-out classes come from different sources too: only images of one source would settle it."


class CannotRepair(ValueError):
    """Why one method does not apply."""


@dataclass(frozen=True)
class RepairSettings:
    """What the user chose."""

    method: str = "auto"
    start: Start | None = None
    epochs: int | None = None
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ValueError(unknown("method of repair", self.method, METHODS))
        if self.method == "head" and any(each is not None for each in (self.start, self.epochs, self.learning_rate)):
            raise ValueError("A start, epochs and a learning rate are for the method “tune”: choose that, or “auto”.")
        if self.method == "balance" and self.asks_for_training:
            raise ValueError("Epochs and a learning rate are for the method “tune”: choose that, or “auto”.")
        epochs = self.epochs
        if epochs is not None and not (isinstance(epochs, numbers.Integral) and epochs >= 0):
            raise ValueError(f"epochs is a whole number, 0 or more, not {epochs!r}.")
        rate = self.learning_rate
        if rate is not None and not (isinstance(rate, numbers.Real) and 0 < rate < 1):
            raise ValueError(f"learning_rate is between 0 and 1, not {rate!r}.")

    @property
    def asks_for_training(self) -> bool:
        return self.epochs is not None or self.learning_rate is not None

    @property
    def files(self) -> list[Path]:
        """Those that the start comes from."""
        if isinstance(self.start, str | os.PathLike):
            return [Path(self.start)]
        return list(getattr(self.start, "files", []))


def why_not_repairable(result: AuditResult, method: str = "auto") -> str:
    """Empty if the model can be repaired."""
    if result.model.is_multi_label:
        return "It judges each class by itself, with a sigmoid, and one label an image is too little to refit that."
    if result.scan.last_layer is None and method in ("head", "balance"):
        return "Its logits are not the output of one linear layer, so there is no last layer to refit: try “tune”."
    return ""


class Repairer:
    """Repairs the audited model for the `chosen` suspects, which are given by their numbers."""

    def __init__(self, result: AuditResult, chosen: dict[int, Suspect]) -> None:
        self._result = result
        self._scan = result.scan
        self._reader = result.reader
        self._model = result.model
        self._seed = result.settings.seed
        self._least_effect = result.settings.least_effect
        self._chosen = chosen
        concepts = {each.concept for each in self._chosen.values()}
        self._others = {
            number: each
            for number, each in enumerate(result.suspects)
            if each.kind in (MARK, LOOK) and each.concept not in concepts
        }
        self._steps: list[str] = []
        self._why_no_images = ""

    @torch.no_grad()
    def run(self, settings: RepairSettings) -> Repair:
        scan = self._scan
        if not scan.data.has_pictures:
            scan.data.require_sources()
        if reason := why_not_repairable(self._result, settings.method):
            raise ValueError(
                f"This model cannot be repaired. {reason} audit.carriers(suspect) and the page still list the images "
                "that carry a suspect: mend or drop those, and train again."
            )
        require_class_order(scan.data, scan.labels, scan.predicted, len(self._model.classes))
        self._test_if_images_available()
        if settings.method == "head":
            repair = self._judged("head", self._with_new_head())
        elif settings.method == "tune":
            repair = self._judged("tune", self._tuned(settings))
        elif settings.method == "balance" or self._is_best_balanced(settings):
            repair = self._judged("balance", self._balanced(settings))
        else:
            repair = self._judged(*self._cheapest_that_works(settings))
        return replace(repair, inputs=[*self._result.files, *settings.files], fitted_digests=scan.fitted_digests)

    def _is_best_balanced(self, settings: RepairSettings) -> bool:
        """Real images that break a pattern teach more than a swap or a pasted part does. A mark's edit is exact."""
        if self._scan.last_layer is None or settings.asks_for_training:
            return False
        return all(
            has_no_edit(self._scan, suspect) or (suspect.is_confirmed and suspect.kind not in (MARK, LOOK))
            for suspect in self._chosen.values()
        )

    def _balanced(self, settings: RepairSettings) -> nn.Module:
        """Of the ways to get a balanced last layer, the one with the best worst group. A tie goes to the first."""
        for number, suspect in self._chosen.items():
            self._require_exceptions(number, suspect)
        balancing = Balancing(self._result, list(self._chosen.values()))
        options: dict[str, Balanced] = {}
        if not self._why_no_images:
            start = self._pretrained("Balancing") if settings.start is None else settings.start
            network = started_from(self._result, start)
            if not self._has_audited_features(network):
                options["on the start's features"] = balancing.on_features_of(network)
        if self._scan.data.has_pictures:
            try:
                options["on the audited features, taught by DINOv2"] = balancing.taught_by_dinov2()
            except OSError as error:
                self._steps.append(f"DINOv2 could not be loaded as a teacher. {error}")
        options["on the audited features"] = balancing.on_audited_features()
        best = max(options, key=lambda name: options[name].accuracy - options[name].handicap)
        if len(options) > 1:
            tried = "; ".join(f"{option.accuracy:.0%} {name}" for name, option in options.items())
            self._steps.append(f"The worst held-out group had {tried}. So the figures here may be a little high.")
        self._steps.append(f"The last layer was balanced {best}.")
        return options[best].network

    def _has_audited_features(self, module: nn.Module) -> bool:
        """Whether it differs from the audited network in the last layer only."""
        last = self._scan.last_layer
        audited = self._model.network.state_dict()
        body = {name: value for name, value in module.state_dict().items() if not name.startswith(f"{last}.")}
        return last is not None and all(torch.equal(value, audited[name]) for name, value in body.items())

    def _cheapest_that_works(self, settings: RepairSettings) -> tuple[str, nn.Module]:
        """The choice is made on the fitted images, so that the held-out ones are new to the verdict."""
        try:
            module = self._with_new_head()
        except CannotRepair:
            return "tune", self._tuned(settings)
        if self._why_no_images:
            return "head", module
        if self._works_on_fitted_images(module):
            self._steps.append("A change to the last layer was enough on the fitted images.")
            return "head", module
        self._steps.append("A change to the last layer was not shown to be enough on the fitted images.")
        if self._lacks_classes:
            self._steps.append("Tuning was not tried: it would spoil the classes that have no images here.")
            return "head", module
        try:
            return "tune", self._tuned(settings)
        except CannotRepair as reason:
            self._steps.append(f"Tuning is not possible. {reason}")
            return "head", module

    def _works_on_fitted_images(self, module: nn.Module) -> bool:
        scan = self._scan
        was_right = scan.predicted == scan.labels
        is_right = self._head_of(module).predict(scan.features) == scan.labels
        for suspect in self._chosen.values():
            kinds = 2 * scan.labels + suspect.carried(scan)
            groups = [scan.searched & (kinds == kind) for kind in np.unique(kinds)]
            groups = [group for group in groups if group.sum() >= MIN_GROUP_SIZE]
            worst_before = min((was_right[group].mean() for group in groups), default=0)
            worst_after = min((is_right[group].mean() for group in groups), default=0)
            if worst_after < worst_before:
                return False
            if self._reliance(module, suspect, on_fitted=True).verdict(self._least_effect) != NOT_RELIED_ON:
                return False
        return True

    def _with_new_head(self) -> nn.Module:
        """A last layer that ignores the chosen suspects, and responds to the other marks and looks as before."""
        scan = self._scan
        if scan.last_layer is None:
            raise CannotRepair(why_not_repairable(self._result, "head"))
        fitted = scan.searched
        features = scan.features[fitted]
        labels = scan.labels[fitted]
        suspects = [*self._chosen.values(), *self._others.values()]
        presence = np.stack([each.carried(scan)[fitted] for each in suspects], axis=1, dtype=np.float32)
        pasted = [each.test.feature_shift if each.test else None for each in suspects]
        for number, varies, shift in zip(self._chosen, varies_within_classes(presence, labels), pasted):
            if not varies and shift is None:
                raise self._nothing_to_learn_from(number)

        module = copy.deepcopy(self._model.network)
        layer: Any = module.get_submodule(scan.last_layer)
        has_bias = layer.bias is not None
        shifts = estimate_shifts(features, presence, labels, pasted)
        plain = features - presence @ shifts
        removed, kept = np.split(shifts, [len(self._chosen)])
        if not has_bias:  # Nothing could put the classes back where they were, so the mean image keeps its logits.
            kept = np.vstack([kept, plain.mean(0)])
        before = Head.of(layer)
        blind = project_out(before, plain, labels, removed, kept)
        usual = self._keeps_the_pattern()
        calibrated(blind, before, features[usual], labels[usual], has_bias).copy_into(layer)
        return module

    def _tuned(self, settings: RepairSettings) -> nn.Module:
        """Other suspects that the model resists are augmented too, or training would teach them again."""
        scan = self._scan
        with_edits = []
        without_edits = []
        for number, suspect in (self._chosen | self._resisted).items():
            try:
                edit_of(scan, self._reader, suspect, self._seed)
                with_edits.append(suspect)
            except NoEdit:
                self._require_exceptions(number, suspect)
                without_edits.append(suspect)
        weights = np.ones(len(scan.labels))
        if without_edits:
            presence = np.stack([suspect.carried(scan)[scan.searched] for suspect in without_edits], axis=1)
            weights[scan.searched] = group_weights(scan.labels[scan.searched], presence).clip(max=MAX_IMAGE_WEIGHT)
        tuning = Tuning(self._result, Augmentation.of(self._result, with_edits), with_edits, weights)
        if not with_edits:  # A whole network would learn a few exceptions by heart, so it is trained only on request.
            return tuning.run(self._balanced(settings), settings.epochs or 0, settings.learning_rate, keep_head=True)
        start = self._pretrained("Tuning") if settings.start is None else settings.start
        return tuning.run(started_from(self._result, start), settings.epochs, settings.learning_rate)

    def _pretrained(self, work: str) -> SplitModel | None:
        """Fine-tuning on a shortcut can erase useful features, which the pretrained weights still have."""
        audited = self._model
        advice = f"{work} started from the audited weights. A start from the pretrained weights often works better."
        name = audited.made_from.get("model")
        if not name or self._lacks_classes:
            self._steps.append(advice)
            return None
        try:
            pretrained = load_model(name, device="cpu", preprocessing=audited.preprocessing_settings)
        except (OSError, ValueError) as error:
            self._steps.append(f"{advice} {error}")
            return None
        self._steps.append(f"{work} had the pretrained weights of {pretrained.architecture} as its start.")
        return pretrained

    def _judged(self, method: str, module: nn.Module) -> Repair:
        scan = self._scan
        for parameter in module.parameters():  # as in a module that was never split
            parameter.data = parameter.data.contiguous()
            parameter.requires_grad_(parameter.is_floating_point())
        new = self._new_predictions(module)
        groups = []
        for number, suspect in (self._chosen | self._resisted).items():
            test = suspect.test
            if is_judged_on_real_images(scan, suspect, self._least_effect) or (
                method == "balance" and suspect.is_confirmed
            ):
                test = None  # Real images fill its groups.
            elif not self._why_no_images:
                test = run_pixel_test(scan, self._reader, suspect, self._seed, None, SHORT_TEST_IMAGES)
            groups += groups_of(scan, number, suspect, test, new)

        worries = list(unmeasured_groups(groups))
        if self._lacks_classes:
            worries += unrelated_photographs_changed(scan, self._model, self._model.with_network(module))
            if method == "tune":
                worries.append("The whole network has changed, and some of its classes have no images here: add those.")
        reliance = []
        for number, suspect in self._chosen.items():
            sentence, is_doubt = self._reliance_in_words(module, number, suspect, new.real)
            if is_doubt:
                worries.append(sentence)
            else:
                reliance.append(sentence)
        if scan.last_layer is not None and not any(group.is_edited for group in groups):
            before = self._head_of(self._model.network).logits(scan.features[scan.held])
            if sentence := against_moved_threshold(scan, list(self._chosen.values()), before, new.real[scan.held]):
                worries.append(sentence)
            reliance += lost_auc(scan.labels[scan.held], before, new.held_logits)
        doubts = [SOURCES_DIFFER, *worries] if self._result.has_different_sources else worries
        judgement = judge(groups, reliance, doubts, list(known_groups_that_fell(scan, new.real)))
        return Repair(
            module=module,
            method=method,
            verdict=judgement.verdict,
            summary=judgement.summary,
            objection=judgement.objection,
            steps=self._steps,
            table=table_of(groups),
            groups=accuracy_by_group(scan.data, scan.held, before=scan.predicted, after=new.real),
            warnings=worries,
            original=self._model,
        )

    def _new_predictions(self, module: nn.Module) -> NewPredictions:
        scan = self._scan
        if self._has_audited_features(module):
            head = self._head_of(module)
            return NewPredictions(
                head.predict(scan.features),
                head.logits(scan.features[scan.held]),
                lambda _, edit_result, __: head.predict(edit_result.features),
                self._control(),
            )
        tuned = Classifier(self._model.with_network(module))
        held = np.flatnonzero(scan.held)
        real = scan.predicted.copy()
        held_logits = np.empty((0, len(scan.data.class_names)))
        if len(held):
            held_logits = tuned.predict_images(self._reader.content, held).logits
            real[held] = held_logits.argmax(1)

        def edited(suspect: Suspect, edit_result: EditResult, is_hiding: bool) -> np.ndarray:
            editor = images_to_edit(scan, self._reader, suspect, self._seed).editor
            cases = editor.hidden(edit_result.images) if is_hiding else editor.added(edit_result.images)
            return tuned.predict_edited(cases).predicted

        return NewPredictions(real, held_logits, edited, self._control())

    def _reliance(self, module: nn.Module, suspect: Suspect, on_fitted: bool = False) -> PixelTest:
        """On held-out images, this is the very test that a check makes."""
        scan = self._scan
        try:
            images = images_to_edit(scan, self._reader, suspect, self._seed, scan.searched if on_fitted else None)
        except NoEdit as reason:
            return PixelTest(note=str(reason))
        if on_fitted:
            images = replace(images, editor=replace(images.editor, edit=images.editor.edit.for_training()))
        repaired = Classifier(self._model.with_network(module))
        test = images.test(suspect.label, self._least_effect, repaired, repaired, MAX_EDITED_IMAGES)
        return with_audited_success_rates(replace(test, was_cut_short=False), suspect)

    def _reliance_in_words(
        self, module: nn.Module, number: int, suspect: Suspect, predicted: np.ndarray
    ) -> tuple[str, bool]:
        """A sentence, and whether it is a doubt. A suspect without an edit is judged on real images alone."""
        scan = self._scan
        if is_judged_on_real_images(scan, suspect, self._least_effect):
            groups = four_groups(replace(scan, predicted=predicted), suspect)
            sentence = f"Suspect {number} is judged on real images. {groups.in_words(scan.class_name(suspect.label))}"
            if groups.verdict == RELIED_ON:
                return f"{sentence} So the model still does worse where the pattern breaks.", True
            if groups.verdict == NOT_TESTED:
                return f"{sentence} Too few of them break the pattern to tell: hold out more that do.", True
            return sentence, False
        untested = f"Whether the model still relies on suspect {number} could not be tested."
        if self._why_no_images:
            return f"{untested} {self._why_no_images}", True
        test = self._reliance(module, suspect)
        edit_result = test.deciding_result(self._least_effect)
        if edit_result is None:
            return f"{untested} {test.note}", suspect.edit is not None
        edit = "hiding" if edit_result is test.hide else "adding"
        size = test.deciding_contrast(edit_result, self._least_effect).effect()
        effect = f"{edit} it changes the probability of “{self._scan.class_name(suspect.label)}” by {size}"
        verdict = test.verdict(self._least_effect)
        if verdict == NOT_RELIED_ON:
            return f"The model no longer relies on suspect {number}: {effect}.", False
        if verdict == RELIED_ON:
            return f"The model still relies on suspect {number}: {effect}.", True
        advice = test.explained_note(self._least_effect)
        return f"Whether the model still relies on suspect {number} is not settled: {effect}. {advice}", True

    def _test_if_images_available(self) -> None:
        """A new last layer can be made from what the audit has kept, even once the images have gone."""
        scan = self._scan
        try:
            for image in np.flatnonzero(scan.held).tolist():
                scan.data.source(image)
            for suspect in (self._chosen | self._others).values():
                suspect.test = suspect.test or run_pixel_test(
                    scan, self._reader, suspect, self._seed, self._least_effect
                )
        except OSError as error:
            self._why_no_images = str(error)

    @property
    def _lacks_classes(self) -> bool:
        return len(self._scan.classes) < len(self._scan.data.class_names)

    @property
    def _resisted(self) -> dict[int, Suspect]:
        return {
            number: each
            for number, each in self._others.items()
            if each.test and each.test.paste and each.test.paste.effect().mean < MAX_RESISTED_EFFECT
        }

    def _head_of(self, module: nn.Module) -> Head:
        return Head.of(module.get_submodule(self._scan.last_layer or ""))

    def _control(self) -> Head | None:
        """A refit of the audited model's last layer that removes nothing."""
        scan = self._scan
        if scan.last_layer is None:
            return None
        layer: Any = self._model.network.get_submodule(scan.last_layer)
        labels = scan.labels[scan.searched]
        features = scan.features[scan.searched]
        return fit_probe(
            Head.of(layer), features, labels, class_balancing_weights(labels), CONTROL_PENALTY, layer.bias is not None
        )

    def _keeps_the_pattern(self) -> np.ndarray:
        """Of the fitted images: those that no suspect misleads, or all of a class that has too few such."""
        scan = self._scan
        keeps = [each.follows_pattern(scan) for each in self._chosen.values()]
        usual = np.all(keeps, axis=0)[scan.searched]
        labels = scan.labels[scan.searched]
        return usual | (np.bincount(labels, usual)[labels] < MIN_GROUP_SIZE)

    def _require_exceptions(self, number: int, suspect: Suspect) -> None:
        scan = self._scan
        if (~suspect.follows_pattern(scan) & scan.searched).sum() < MIN_EXCEPTIONS or scan.last_layer is None:
            raise self._nothing_to_learn_from(number)

    def _nothing_to_learn_from(self, number: int) -> CannotRepair:
        name = self._scan.class_name((self._chosen | self._others)[number].label)
        return CannotRepair(
            f"Too few images break the pattern of suspect {number}, and no edit is used, so nothing "
            f"tells it from the class. Collect images of “{name}” without it, and of the other classes with it: "
            "ten of each would do to begin."
        )
