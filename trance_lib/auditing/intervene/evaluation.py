"""Applying an edit to many images, and measuring any classifier's predictions on them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...images.decoding import to_jpeg
from ...models import SplitModel
from ...models.depths import forward_with_features
from ...models.probabilities import outcome_logits
from ...utils.progress import progress
from ..data.contents import Contents
from ..data.pictures import input_of, picture_of
from .edits import ImageEdit
from .pixel_tests import MIN_EDITED_IMAGES, EditResult

IMAGES_PER_ROUND = 20  # A test may stop after 1, 2, 4, 8... rounds.


class Case(NamedTuple):
    """One image's inputs: as it is, after an edit, and after the control edit."""

    image: int
    donor: int | None
    unedited: Tensor
    edited: Tensor
    control: Tensor


@dataclass(frozen=True)
class Editor:
    """Applies one edit to numbered images, and skips those that it does not suit. The results are reproducible."""

    edit: ImageEdit
    contents: Contents
    outlines: Callable[[list[int]], list[np.ndarray]] | None = None  # the suspect's regions in some carriers

    def added(self, images: np.ndarray, limit: int | None = None) -> Iterator[Case]:
        return self._cases(images, limit, None)

    def hidden(self, images: np.ndarray, limit: int | None = None) -> Iterator[Case]:
        assert self.outlines is not None
        return self._cases(images, limit, self.outlines)

    def first_suited(self, images: np.ndarray, count: int) -> tuple[list[int], np.ndarray]:
        """The first `count` images that the edit suits, and those that come after them."""
        found: list[int] = []
        while len(images) and len(found) < count:
            tried, images = np.split(images, [count - len(found)])
            found += tried[self.edit.suits(self.contents, tried)].tolist()
        return found, images

    def _cases(
        self, images: np.ndarray, limit: int | None, outlines: Callable[[list[int]], list[np.ndarray]] | None
    ) -> Iterator[Case]:
        """In stages that end where a test may stop. What needs a network is done first, and the rest is loaded."""
        limit = len(images) if limit is None else limit
        read = partial(_read_case, self.edit, self.contents)
        n_done = 0
        while len(images) and n_done < limit:
            suited, images = self.first_suited(images, min(max(n_done, IMAGES_PER_ROUND), limit - n_done))
            regions = outlines(suited) if outlines else [None] * len(suited)
            keys = list(zip(suited, regions, range(n_done, limit)))
            for batch in self.contents.load(read, self.contents.loader.split(keys), self.edit.is_seeded):
                for (image, donor), versions in zip(batch.notes, batch.inputs.clone()):  # A copy frees shared memory.
                    yield Case(image, donor, *versions)
            n_done += len(suited)


def _read_case(edit: ImageEdit, contents: Contents, key: tuple[int, np.ndarray | None, int]) -> tuple[Tensor, Any]:
    image, region, draw = key
    content = contents(image)
    picture = picture_of(contents.preprocess, content)
    pair = edit.add(picture, draw) if region is None else edit.hide(picture, region, draw)
    versions = [input_of(contents.preprocess, content, version) for version in (None, pair.edited, pair.control)]
    return torch.stack(versions), (image, pair.donor)


class Predictions(NamedTuple):
    """Each array has a row for each input."""

    probabilities: np.ndarray
    features: np.ndarray  # the input of the last layer
    edit_succeeded: np.ndarray
    logits: np.ndarray  # A single logit becomes two, of which the first is zero.

    @property
    def predicted(self) -> np.ndarray:
        return self.probabilities.argmax(1)


@dataclass(frozen=True)
class Classifier:
    """A model under evaluation."""

    model: SplitModel
    last_layer: str | None = None  # Its inputs are kept as the features.
    # Optionally, a function that tells from the activations of some layers whether each edit succeeded.
    verify_edit: Callable[[dict[str, Tensor]], np.ndarray] | None = None
    verified_layers: tuple[str, ...] = ()

    @torch.no_grad()
    def predict(self, inputs: Iterable[Tensor]) -> Predictions:
        probabilities = []
        features = []
        succeeded = []
        logits = []
        inputs = iter(inputs)
        while batch := list(islice(inputs, self.model.loader.batch_size)):
            seen = forward_with_features(self.model, torch.stack(batch), list(self.verified_layers), self.last_layer)
            probabilities.append(self.model.probabilities(seen.logits).cpu().numpy())
            features.append(seen.features.cpu().numpy())
            succeeded.append(self.verify_edit(seen.grids) if self.verify_edit else np.ones(len(batch), bool))
            logits.append(outcome_logits(seen.logits).cpu().numpy())
        return Predictions(*map(np.concatenate, (probabilities, features, succeeded, logits)))

    def predict_images(self, contents: Contents, images: np.ndarray) -> Predictions:
        return self.predict(progress(chain.from_iterable(contents.inputs(images)), "Images", len(images)))

    def predict_edited(self, cases: Iterable[Case]) -> Predictions:
        return self.predict(case.edited for case in cases)

    def measure(
        self, cases: Iterable[Case], label: int, with_unedited: bool, may_stop: Callable[[EditResult], bool]
    ) -> EditResult | None:
        """The edit's effect on the class `label`, until the cases end or it `may_stop`. None for too few cases."""
        cases = iter(cases)
        columns = defaultdict[str, list[np.ndarray]](list)
        pictures: list[bytes] = []
        n_images = 0
        next_interim_analysis = IMAGES_PER_ROUND

        def result_so_far() -> EditResult:
            fields: dict[str, Any] = {name: np.concatenate(parts) for name, parts in columns.items()}
            success_rate = float(fields.pop("succeeded").mean())
            return EditResult(**fields, pictures=pictures, success_rate=success_rate)

        while batch := list(islice(cases, IMAGES_PER_ROUND)):
            measured = self._measure_round(batch, label, with_unedited)
            for name, values in measured.items():
                columns[name].append(values)
            if not pictures:
                median_case = np.argsort(measured["edited"] - measured["control"])[len(batch) // 2]
                pictures = self._pictures(batch[median_case])
            n_images += len(batch)
            if n_images == next_interim_analysis:
                next_interim_analysis *= 2
                if may_stop(result_so_far()):
                    break
        return result_so_far() if n_images >= MIN_EDITED_IMAGES else None

    def _measure_round(self, cases: list[Case], label: int, with_unedited: bool) -> dict[str, np.ndarray]:
        """The values for each image, under the names that `EditResult` gives them."""
        edited = self.predict_edited(cases)
        control = self.predict(case.control for case in cases)
        gets_class = (edited.predicted == label).astype(np.float32)
        measured = {
            "images": np.array([case.image for case in cases]),
            # An image without a donor is a cluster by itself, under a negative number.
            "donors": np.array([-1 - case.image if case.donor is None else case.donor for case in cases]),
            "edited": edited.probabilities[:, label],
            "predicted": edited.predicted,
            "features": edited.features,
            "succeeded": edited.edit_succeeded,
            "control": control.probabilities[:, label],
            "flips": gets_class - (control.predicted == label),
        }
        if with_unedited:
            unedited = self.predict(case.unedited for case in cases)
            measured["unedited"] = unedited.probabilities[:, label]
            measured["unedited_flips"] = gets_class - (unedited.predicted == label)
        return measured

    def _pictures(self, case: Case) -> list[bytes]:
        return [to_jpeg(self.model.preprocess.picture(each)) for each in (case.unedited, case.edited, case.control)]
