"""Whether a repair helps: paired intervals on groups of held-out images, and what they mean."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from ..data.labelled import first_few
from ..intervene.real_groups import MIN_GROUP_SIZE

HELPS = "helps"
HARMS = "harms"
UNCLEAR = "unclear"
# Whether a group's images have the suspect.
WITH = "with"
WITHOUT = "without"
HIDDEN = "without (hidden)"
PASTED = "with (pasted)"
OTHER_CLASSES = "other classes"

MAX_TOLERATED_LOSS = 0.15  # a judgement: what the images that a shortcut helped may lose without it being harm
N_RESAMPLES = 2000  # usual for a 95% bootstrap interval


class Group(NamedTuple):
    """Held-out images of one kind, and whether each is right under each model."""

    suspect: int
    class_name: str
    presence: str
    images: np.ndarray
    before: np.ndarray
    after: np.ndarray
    refit_alone: np.ndarray
    donors: np.ndarray | None = None  # below 0 for an edit that has none

    @property
    def is_edited(self) -> bool:
        return self.presence in (HIDDEN, PASTED)

    @property
    def title(self) -> str:
        """For a sentence."""
        name = self.class_name if self.class_name == OTHER_CLASSES else f"“{self.class_name}”"
        how = {WITH: "with {}", WITHOUT: "without {}", HIDDEN: "with {} hidden", PASTED: "with {} added"}[self.presence]
        return f"{name} {how.format(f'suspect {self.suspect}')}"


class AccuracyChange(NamedTuple):
    """The lowest accuracy among some groups, before and after, with the 95% interval of its change."""

    title_before: str
    title_after: str
    before: float
    after: float
    low: float
    high: float

    @property
    def fell(self) -> bool:
        """In whole points, as it is reported."""
        return round(100 * self.after) < round(100 * self.before)

    def __str__(self) -> str:
        change = f"the change lies between {100 * self.low:+z.0f} and {100 * self.high:+z.0f} points"
        if self.title_before == self.title_after:
            return f"{self.before:.0%} before and {self.after:.0%} after, for {self.title_before} ({change})"
        return (
            f"{self.before:.0%} before, for {self.title_before}, and {self.after:.0%} after, "
            f"for {self.title_after} ({change})"
        )


class Judgement(NamedTuple):
    verdict: str
    summary: str
    objection: str  # why the weights should not be used; empty if nothing forbids it


def judge(groups: list[Group], reliance: list[str], doubts: list[str], falls: list[str]) -> Judgement:
    """`reliance` says what became of each suspect. Any of the `doubts` keeps a repair from being a help.

    `falls` are sentences on the user's own groups, where the worst of those fell.
    """
    measured = [group for group in groups if len(group.images) >= MIN_GROUP_SIZE]
    real = [group for group in measured if not group.is_edited]
    worst = worst_group_change({group.title: group for group in measured}) if measured else None
    worst_real = worst_group_change({group.title: group for group in real}) if real else None
    aggregates = [worst_group_change({title: whole}) for title, whole in _classes_and_unmarked(groups).items()]
    # Where the images that a shortcut misleads are too few to count, how much it lifts the others is unknown.
    counts = Counter(group.presence for group in measured)
    lacks_misled_images = counts[WITH] + counts[PASTED] < 2 or (len(real) == len(measured) and counts[WITHOUT] < 2)

    facts = [*reliance, *_real_accuracy(groups)]
    if worst:
        facts.append(f"Accuracy on the worst group is {worst}.")
    if worst_real and worst_real.fell:
        falls = [f"The worst group of real images fell: its accuracy is {worst_real}.", *falls]

    if harm := _harm(aggregates, worst, worst_real, lacks_misled_images):
        sentence = f"The repair harms: accuracy is {harm}."
        return Judgement(HARMS, " ".join([sentence, *facts]), sentence)

    doubts = [*falls, *_unmeasured_classes(groups), *doubts]
    largest_loss = min(aggregates, key=lambda each: each.after - each.before, default=None)
    if largest_loss and largest_loss.fell:
        facts.append(f"The largest loss: accuracy is {largest_loss}.")
    if worst is None or (worst.low <= 0 and lacks_misled_images):
        doubts = doubts or ["The images that the suspect misleads were not measured."]
    elif worst.low <= 0:
        doubts.append(_what_would_settle(worst))
    elif largest_loss and largest_loss.before - largest_loss.after > 2 * MAX_TOLERATED_LOSS:
        doubts.append("That loss may outweigh the gain: hold out more images of that kind.")
    if doubts:
        summary = " ".join(["Whether the repair is good enough is unclear.", *facts, *doubts])
        return Judgement(UNCLEAR, summary, " ".join(falls))
    if not worst_real or worst_real.low <= 0:
        facts.append("The gain rests on edited images alone.")
    return Judgement(HELPS, " ".join(["The repair helps.", *facts]), "")


def worst_group_change(groups: dict[str, Group]) -> AccuracyChange:
    """Of the lowest accuracy among these groups, which are given by their titles."""
    resampled_before, resampled_after = np.min(list(map(_resampled, groups.values())), axis=0)
    low, high = np.quantile(resampled_after - resampled_before, [0.025, 0.975])
    worst_before = min(groups, key=lambda title: groups[title].before.mean())
    worst_after = min(groups, key=lambda title: (groups[title].after.mean(), title != worst_before))
    before = groups[worst_before].before.mean()
    after = groups[worst_after].after.mean()
    return AccuracyChange(worst_before, worst_after, before, after, min(low, after - before), max(high, after - before))


def _harm(
    aggregates: list[AccuracyChange],
    worst: AccuracyChange | None,
    worst_real: AccuracyChange | None,
    lacks_misled_images: bool,
) -> AccuracyChange | None:
    """A shortcut lifts some images above the worst group. Its removal may cost them that lift, and no more.

    Unless real images show that the worst group gained, they may lose at most `MAX_TOLERATED_LOSS` of it.
    """
    tolerated = 1.0 if worst_real and worst_real.low > 0 else MAX_TOLERATED_LOSS
    floor = worst.before if worst and not lacks_misled_images else 0.0
    harms = [each for each in aggregates if each.high < -np.clip(each.before - floor, 0, tolerated)]
    if worst and worst.high < (-MAX_TOLERATED_LOSS if lacks_misled_images else 0):
        harms.append(worst)
    return min(harms, key=lambda each: each.high, default=None)


def _resampled(group: Group) -> np.ndarray:
    """2 x resamples: the accuracy before and after, by the Bayesian bootstrap over images and donors."""
    generator = np.random.default_rng(group.images[:8])
    donors = np.full(len(group.images), -1) if group.donors is None else group.donors.clip(min=-1)
    # Images that are alike in all this are drawn together: a sum of exponential weights is a gamma's.
    kinds, counts = np.unique(np.stack([group.before, group.after, donors]), axis=1, return_counts=True)
    of_donors = np.vstack([generator.standard_exponential((donors.max() + 1, N_RESAMPLES)), np.ones(N_RESAMPLES)])
    weights = generator.gamma(counts[:, None], size=(len(counts), N_RESAMPLES)) * of_donors[kinds[2]]
    # Half an image that only one model gets right, for each model, widens the intervals of small groups.
    pseudo_counts = generator.gamma(0.5, size=(2, N_RESAMPLES))
    return (kinds[:2] @ weights + pseudo_counts) / (weights.sum(0) + pseudo_counts.sum(0))


def _all_real(groups: list[Group]) -> list[Group]:
    """Each suspect's groups hold every real image once."""
    return [group for group in groups if group.suspect == groups[0].suspect and not group.is_edited]


def _real_accuracy(groups: list[Group]) -> list[str]:
    whole = _joined(_all_real(groups))
    if not len(whole.images):
        return []
    return [
        f"Of {len(whole.images)} real held-out images, {whole.before.sum()} were right before "
        f"and {whole.after.sum()} are now."
    ]


def _classes_and_unmarked(groups: list[Group]) -> dict[str, Group]:
    """Real images: each class, all of them, and all that lack each suspect."""
    parts = defaultdict[str, list[Group]](list)
    for group in _all_real(groups):
        parts[f"“{group.class_name}”"].append(group)
        parts["all real images"].append(group)
    for group in groups:
        if group.presence == WITHOUT:
            parts[f"the images without suspect {group.suspect}"].append(group)
    aggregates = {title: _joined(own) for title, own in parts.items()}
    return {title: whole for title, whole in aggregates.items() if len(whole.images)}


def _joined(groups: list[Group]) -> Group:
    columns: dict = {
        name: np.concatenate([getattr(group, name) for group in groups]) for name in ("images", "before", "after")
    }
    return groups[0]._replace(**columns)


def _unmeasured_classes(groups: list[Group]) -> list[str]:
    counts = Counter[str]()
    for group in _all_real(groups):
        counts[group.class_name] += len(group.images)
    few = [f"“{name}”" for name, count in counts.items() if count < MIN_GROUP_SIZE]
    if not few:
        return []
    return [f"To measure {first_few(few, 3)}, hold out {MIN_GROUP_SIZE} images or more of each."]


def _what_would_settle(worst: AccuracyChange) -> str:
    gain = worst.after - worst.before
    margin = (worst.high - worst.low) / 2
    if gain < margin / 4:
        return "The worst group shows no gain."
    factor = max(round((margin / gain) ** 2 + 0.5), 2)
    return f"To show that the worst group gained would take about {factor} times as many held-out images."
