"""The methods written the obvious way, to be timed against."""

import time

import torch
from torch.nn import functional as F

from trance_lib.reducers.vae_network import Network


def nndsvd(rows, rank):
    left, values, right = torch.linalg.svd(rows, full_matrices=False)
    pairs = []
    for u, value, v in zip(left.T[:rank], values, right):
        parts = max([(u.relu(), v.relu()), ((-u).relu(), (-v).relu())], key=lambda p: p[0].norm() * p[1].norm())
        pairs.append([value.sqrt() * part / part.norm() for part in parts])
    codes, vectors = map(torch.stack, zip(*pairs))
    return codes.T, vectors


def face(rows, n_concepts, head, steps, tolerance):
    """Gives the loss at each step."""
    codes, vectors = (factor.clone().requires_grad_() for factor in nndsvd(rows, n_concepts))
    optimiser, log_p, losses = torch.optim.Adam([codes, vectors], lr=5e-4), head(rows).log_softmax(1), []
    while len(losses) < steps and not (len(losses) > 1 and abs(losses[-1] - losses[-2]) < tolerance):
        rebuilt = codes @ vectors
        divergence = F.kl_div(head(rebuilt).log_softmax(1), log_p, reduction="batchmean", log_target=True)
        loss = F.mse_loss(rebuilt, rows) + 1e-5 * divergence
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        codes.data.clamp_(min=0), vectors.data.clamp_(min=0)
        losses.append(loss.item())
    return losses


def vae_epochs(train, n_concepts, epochs, seed):
    """The library's network and settings on all channels. Yields it after each epoch, with the seconds so far."""
    torch.manual_seed(seed)
    network, seconds = Network(train.shape[1], n_concepts), 0
    network.shift, network.scale = train.mean(0), train.var(0).mean().sqrt()
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs)
    for _ in range(epochs):
        start = time.perf_counter()
        for batch in train[torch.randperm(len(train))].split(128):
            mean, log_variance = network.posterior(batch)
            rebuilt = network.decode((mean + torch.randn_like(mean) * (log_variance / 2).exp()).relu())
            divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum(1) / 2
            optimiser.zero_grad()
            (((rebuilt - batch) / network.scale).square().sum(1) + divergence).mean().backward()
            optimiser.step()
        schedule.step()
        seconds += time.perf_counter() - start
        yield network, seconds


def topk_to_its_best(autoencoder, train, held, rate, patience=3, most_epochs=60):
    """Overcomplete's model under Adam. Gives its least held-out error, and the seconds to within 0.5% of that."""
    torch.manual_seed(0)
    model = autoencoder(train.shape[1], nb_concepts=256, top_k=4)
    optimiser, seconds, history = torch.optim.Adam(model.parameters(), rate), 0, []
    while len(history) < most_epochs and min(history, default=None) in [None, *history[-patience:]]:
        model.train()
        start = time.perf_counter()
        for batch in train[torch.randperm(len(train))].split(512):
            optimiser.zero_grad()
            F.mse_loss(model(batch)[2], batch).backward()
            optimiser.step()
        seconds += time.perf_counter() - start
        with torch.no_grad():
            history.append((float((model.eval()(held)[2] - held).norm() / held.norm()), seconds))
    best = min(history)[0]
    return best, next(seconds for error, seconds in history if error <= 1.005 * best)
