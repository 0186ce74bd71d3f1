import pytest
import torch
from torch import nn

import trance_lib as tl
from trance_lib.metrics.deletion import tile_scores


def stripes(seed):
    """Nine tiles of stripes, each of another contrast. Blurring a tile wipes them out."""
    contrasts = (1 + torch.randperm(9, generator=torch.Generator().manual_seed(seed))).view(3, 3) / 9
    return (torch.kron(contrasts, torch.ones(16, 16)) * (-1) ** torch.arange(48)).expand(3, 48, 48)


def test_a_network_that_counts_stripes_is_ranked_exactly():
    detect, decide = nn.Conv2d(3, 4, 2, stride=2, bias=False), nn.Linear(4, 2)
    detect.weight.data = torch.tensor([1.0, -1]).expand(4, 3, 2, 2).clone()
    decide.weight.data = torch.tensor([[1.0], [-1]]).repeat(1, 4)
    network = nn.Sequential(detect, nn.ReLU(), nn.AvgPool2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), decide)
    model = tl.load_model(network, example=stripes(0), device="cpu")
    explainer = tl.Explainer(model, "ice-nmf", 1).fit(torch.stack([stripes(seed) for seed in range(4)]), 0)
    scores = tile_scores(explainer, stripes(9))
    assert scores == pytest.approx({"by_contribution": 1, "by_evidence": 1, "by_exact_map": 1})
