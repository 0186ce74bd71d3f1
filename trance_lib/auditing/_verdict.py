"""Whether a repair helps: paired intervals on groups of held-out images, and one sentence."""

from collections import Counter
from typing import NamedTuple

import numpy as np

HELPS, HARMS, UNCLEAR = "helps", "harms", "unclear"
WITH, WITHOUT, HIDDEN, PASTED = "with", "without", "without (hidden)", "with (pasted)"
OTHER_CLASSES = "other classes"
LEAST_IN_A_GROUP = 5  # images, for it to count as the worst, and for a class to count as measured
PRICE = 0.15  # images that a shortcut was helping may lose so much; twice that is too much to call it a help
RESAMPLES = 2000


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
        """Rather than real."""
        return self.presence in (HIDDEN, PASTED)

    @property
    def title(self) -> str:
        """For a sentence."""
        name = self.class_name if self.class_name == OTHER_CLASSES else f"“{self.class_name}”"
        how = {WITH: "with {}", WITHOUT: "without {}", HIDDEN: "with {} hidden", PASTED: "with {} added"}[self.presence]
        return f"{name} {how.format(f'suspect {self.suspect}')}"


class Shift(NamedTuple):
    """An accuracy before and after, with the 95% interval of the change."""

    title: str
    before: float
    after: float
    low: float
    high: float

    def __str__(self) -> str:
        change = f"{100 * self.low:+z.0f} to {100 * self.high:+z.0f} points"
        return f"{self.title} goes from {self.before:.0%} right to {self.after:.0%} ({change})"


def judge(groups: list[Group], doubts: list[str]) -> tuple[str, str]:
    """The verdict, and why. `doubts` say what was not measured: any of them keeps a repair from being a help."""
    measured, worst = [group for group in groups if len(group.images) >= LEAST_IN_A_GROUP], None
    wholes = [_shift(title, [whole]) for title, whole in _classes_and_unmarked(groups).items()]
    if measured:
        worst = _shift(f"the worst group, at first {min(measured, key=lambda g: g.before.mean()).title},", measured)
    # A shortcut lifts some images above the worst group. No more than that lift can be the price of its removal.
    # Where the images that it misleads are too few to count, the lift is unknown, and may be any.
    lacks_victims = sum(group.presence in (WITH, PASTED) for group in measured) < 2
    floor = worst.before if worst and not lacks_victims else 0.0
    harms = [each for each in wholes if each.high < -np.clip(each.before - floor, 0, PRICE)]
    harms += [worst] if worst and worst.high < -PRICE * lacks_victims else []
    if harms:
        return HARMS, f"The repair harms: {min(harms, key=lambda each: each.high)}."

    doubts = [*_unmeasured_classes(groups), *doubts]
    if worst is None:
        return UNCLEAR, f"Whether the repair helps is unclear. {' '.join(doubts)}"
    dearest = min(wholes, key=lambda each: each.after - each.before)
    price = f" Its price: {dearest}." if dearest.after < dearest.before else ""
    if worst.low <= 0 and not lacks_victims:
        doubts.append(_what_would_settle(worst))
    elif worst.low <= 0:
        doubts = doubts or ["The images that the suspect misleads were not measured."]
    elif dearest.before - dearest.after > 2 * PRICE:
        doubts.append("That price may outweigh the gain: hold out more images of that kind.")
    if doubts:
        return UNCLEAR, f"Whether the repair helps is unclear: {worst}.{price} {' '.join(doubts)}"
    real = [group for group in measured if not group.is_edited]
    basis = "" if real and _shift("", real).low > 0 else " The gain rests on edited images alone."
    return HELPS, f"The repair helps: {worst}.{price}{basis}"


def _shift(title: str, groups: list[Group]) -> Shift:
    """Of the lowest accuracy among these groups."""
    before, after = np.min(list(map(_resampled, groups)), axis=0)
    low, high = np.quantile(after - before, [0.025, 0.975])
    was, now = min(group.before.mean() for group in groups), min(group.after.mean() for group in groups)
    return Shift(title, was, now, min(low, now - was), max(high, now - was))


def _resampled(group: Group) -> np.ndarray:
    """2 x resamples: the accuracy before and after, by the Bayesian bootstrap over images and donors.

    Half an image that only the one model gets right, and half that only the other does, keep a small group humble.
    """
    generator = np.random.default_rng(group.images[:8])
    donors = np.full(len(group.images), -1) if group.donors is None else group.donors.clip(min=-1)
    # Images that are alike in all this are drawn together: a sum of exponential weights is a gamma's.
    kinds, counts = np.unique(np.stack([group.before, group.after, donors]), axis=1, return_counts=True)
    of_donors = np.vstack([generator.standard_exponential((donors.max() + 1, RESAMPLES)), np.ones(RESAMPLES)])
    weights = generator.gamma(counts[:, None], size=(len(counts), RESAMPLES)) * of_donors[kinds[2]]
    made_up = generator.gamma(0.5, size=(2, RESAMPLES))
    return (kinds[:2] @ weights + made_up) / (weights.sum(0) + made_up.sum(0))


def _classes_and_unmarked(groups: list[Group]) -> dict[str, Group]:
    """Real images only. Each suspect's groups hold them all once."""
    parts: dict[str, list[Group]] = {}
    for group in groups:
        titles = [f"“{group.class_name}”", "the set of all real images"] * (group.suspect == groups[0].suspect)
        titles += [f"the set without suspect {group.suspect}"] * (group.presence == WITHOUT)
        for title in titles if len(group.images) and not group.is_edited else ():
            parts.setdefault(title, []).append(group)

    def joined(own: list[Group]) -> Group:
        images, before, after = (np.concatenate(each) for each in zip(*((g.images, g.before, g.after) for g in own)))
        return own[0]._replace(images=images, before=before, after=after)

    return {title: joined(own) for title, own in parts.items()}


def _unmeasured_classes(groups: list[Group]) -> list[str]:
    counts = Counter[str]()
    for group in groups:
        if not group.is_edited and group.suspect == groups[0].suspect:
            counts[group.class_name] += len(group.images)
    few = [f"“{name}”" for name, count in counts.items() if count < LEAST_IN_A_GROUP]
    names = ", ".join(few[:3]) + f" and {len(few) - 3} more" * (len(few) > 3)
    return [f"To measure {names}, hold out {LEAST_IN_A_GROUP} images or more of each."] if few else []


def _what_would_settle(worst: Shift) -> str:
    gain, reach = worst.after - worst.before, (worst.high - worst.low) / 2
    if gain < reach / 4:
        return "No gain shows. More held-out images of that group would tell a small one from none."
    return f"About {max(round((reach / gain) ** 2 + 0.5), 2)} times as many held-out images would settle it."
