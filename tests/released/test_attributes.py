"""What notebooks 11 and 12 of commit 534306d read from objects, which a record of classes and functions cannot see."""

import numpy as np
import shortcuts
import torch

import trance_lib as tl
from trance_lib.auditing import refitting
from trance_lib.reducers import Sparse


def test_those_of_notebook_11(model, fit, held):
    sparse = tl.Explainer(model, Sparse(4, active=1)).fit(fit, 0)
    assert sparse.reducer.contrasts["clusters"].shape == (4, fit.rows.shape[1])
    assert sparse.reducer.encode(held.rows).shape == (len(held.rows), 4) and sorted(sparse.ranking) == [0, 1, 2, 3]
    assert {"predicted", "probability", "concept_0"} <= set(sparse.dictionary.scores(held))
    scores = sparse.evaluate(held)
    assert 0 <= scores.fidelity_random <= scores.fidelity <= 1 and model.device == torch.device("cpu")


def test_those_of_notebook_12():
    model, images = shortcuts.split(shortcuts.network(classes=2), ["red", "green"]), shortcuts.labelled(40, 32)
    assert isinstance(model.network, torch.nn.Module) and model.preprocess(images[0][0]).shape == (3, 64, 64)
    audit = tl.Audit(model, n_concepts=6, seed=0, budget=500).fit(images, held_out=shortcuts.labelled(20, 16, seed=1))
    mark = shortcuts.the_mark(audit)
    test = audit.test(mark).iloc[0]
    assert test.verdict == "relied on" and isinstance(test.note, str)

    features, labels = audit.readings.features[:80], np.repeat([0, 1], 40)
    carried = np.isin(np.arange(80), audit.carriers(mark).index).astype(np.float32)
    move = refitting.estimate_moves(features, carried[:, None], labels, [None])[0]
    np.testing.assert_allclose(move, features[:32].mean(0) - features[32:40].mean(0), atol=1e-4)

    repair = audit.repair(mark)
    assert isinstance(repair.warnings, list) and repair.table.index.names == ["suspect", "class", "group"]
    assert list(repair.table)[:4] == ["images", "before", "after", "refit_alone"]
    assert repair.model.network.state_dict().keys() == repair.module.state_dict().keys()
