"""A repaired network, and the held-out evidence that it is better."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from torch import nn

from ...models import SplitModel
from ...models.activations import Images
from ...models.saving import save_weights
from ...utils.torch_state import plain_torch
from ..quality.groups import weakest_as_text
from .evaluation import evaluate, labelled_test_set
from .evidence import HEADS
from .verdict import MIN_GROUP_SIZE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ROWS_SHOWN = 24  # as many as fit a screen


@dataclass(frozen=True, eq=False, repr=False)
class Repair:
    """A repaired network, with the evidence on it.

    Attributes
    ----------
    module : torch.nn.Module
        The network, of the audited one's architecture.
    method : {"head", "tune", "balance"}
        The one that made it.
    verdict : {"helps", "harms", "unclear"}
        "helps" means that the worst group surely gained, that nothing was harmed, and that the model no longer relies
        on the suspects, where an edit can test that.
    summary : str
        The verdict in words, with its figures.
    objection : str
        Why `save` refuses these weights. Empty unless the repair harms, or the worst group of real images fell.
    steps : list of str
        What was tried, and where tuning started from.
    table : pandas.DataFrame
        The accuracy of each group of held-out images: before, after, and after a refit of the last layer that
        removes nothing. `edited` tells the groups that an edit made from the real ones.
    groups : pandas.DataFrame
        Held-out accuracy before and after, by the audit's `groups` and by class.
    warnings : list of str
        What was not shown. The summary has these too.

    Examples
    --------
    >>> repair.worst_group.index.tolist()
    ['before', 'after', 'refit_alone']
    """

    module: nn.Module
    method: str
    verdict: str
    summary: str
    objection: str
    steps: list[str]
    table: pd.DataFrame
    groups: pd.DataFrame
    warnings: list[str]
    original: SplitModel
    inputs: list[str | Path] = field(default_factory=list)  # files that were read for it, which `save` never replaces
    fitted_digests: frozenset[str] = frozenset()  # of the images that it was fitted on

    @property
    def worst_group(self) -> pd.Series:
        """The lowest accuracy of a group of five images or more, before, after and under the control."""
        return self.table.loc[self.table.images >= MIN_GROUP_SIZE, list(HEADS)].min()

    @cached_property
    def model(self) -> SplitModel:
        """The module as `load_model` would give it, to explain or to audit again."""
        model = self.original.with_network(self.module)
        model.architecture = self.original.architecture
        return model

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> Path | None:
        """Write the weights, with the keys and the precision of the originals. They load without trance_lib.

        Parameters
        ----------
        path : str or path
            .safetensors, .pt or .pth for the network alone; .ckpt or .tar for a copy of the checkpoint that it came in.
        force : bool
            Write them even if there is an `objection`.

        Returns
        -------
        path or None
            Where the file that was at `path` is kept, if there was another.

        Examples
        --------
        >>> earlier = repair.save("repaired.safetensors", force=True)
        """
        if self.objection and not force:
            raise ValueError(f"No weights were written. {self.objection} force=True, or --force, writes them anyway.")
        return save_weights(self.module, self.original, path, self.inputs)

    @plain_torch()
    def evaluate(self, images: Images, groups: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Compare the audited model with the repaired one, on a test set of your own.

        Parameters
        ----------
        images
            Whatever `load_images` takes, with labels. If they have a part called test, only that is used.
            Copies of the images that the repair was fitted on are left out.
        groups : str or list of str, optional
            Columns of their table. By default those of the audit's `groups` that they have.

        Returns
        -------
        pandas.DataFrame
            Rows for the accuracy, the worst group of five images or more, the AUC, each class's sensitivity at 90%
            specificity, and the accuracy of each class and group. Beside `before` and `after` stands a control,
            `threshold_moved`: the audited model, shifted to predict each class as often as the repaired one does.
            `change_low` and `change_high` are the 95% interval of a change in accuracy.

        Examples
        --------
        >>> repair.evaluate("demo/photos/val").index[:3].tolist()
        ['accuracy', 'worst group', 'AUC']
        """
        audited_columns = self.groups.index.unique("column")
        data = labelled_test_set(self.original, images, groups, audited_columns, self.fitted_digests)
        return evaluate(self.original, self.model, data)

    def plot(self) -> "Figure":
        """Draw the verdict, over each group's accuracy before and after.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> repair.plot().savefig("repair.png")
        """
        from ..report.figures import before_and_after

        return before_and_after(self._weakest(), self.summary)

    def report(self) -> str:
        """The verdict and the table. Of a long table, the groups that were or are the least accurate.

        Returns
        -------
        str

        Examples
        --------
        >>> repair.report().startswith(repair.summary)
        True
        """
        shown = self._weakest()
        n_groups = (self.table.images > 0).sum()
        which = "" if len(shown) == n_groups else f", among the {len(shown)} weakest of {n_groups} groups"
        parts = [self.summary, " ".join([f"The method was “{self.method}”.", *self.steps])]
        for is_edited, own in shown.groupby(shown.edited.to_numpy()):
            table = own[["images", *HEADS]].rename(columns={"refit_alone": "refit alone"})
            kind = "Edited" if is_edited else "Real"
            parts.append(f"{kind} held-out images{which}:\n{table.to_string(float_format='{:.0%}'.format)}")
        parts.append(weakest_as_text(self.groups, ["before", "after"]))
        if not np.isnan(self.worst_group.refit_alone):
            parts.append("“Refit alone” is the control: a new last layer that removes nothing.")
        return "\n".join(filter(None, parts))

    def _weakest(self) -> pd.DataFrame:
        filled = self.table[self.table.images > 0]
        return filled[filled[["before", "after"]].min(axis=1).rank(method="first") <= MAX_ROWS_SHOWN]

    def __repr__(self) -> str:
        return f"Repair({self.summary})"
