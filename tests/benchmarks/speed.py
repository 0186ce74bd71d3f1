"""The ratios of docs/performance.md. Run by `make bench`, in the environment that has the peers."""

import argparse
import os
import statistics
import sys
import tempfile
import warnings
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType

import plain
import timm
import torch
from photographs import augmented
from timing import faster, medians, within

import trance_lib as tl
from trance_lib import bundled
from trance_lib.concepts.samplers import Patches
from trance_lib.importance.sobol import exact_indices, sampled_indices
from trance_lib.metrics.faith import fidelity
from trance_lib.models.activations import extract
from trance_lib.reducers import FACE, NMF, Context, Sparse
from trance_lib.reducers.algebra import nndsvd

R18, R50 = "resnet18.a1_in1k", "resnet50.a1_in1k"
CRAFT_IMAGES = 32
EPOCHS = 46  # 1,500 steps: what the library takes on all channels


class Setting:
    def __init__(self, data, target, rounds, scratch):
        self.model, self.rounds = tl.load_model(R50, device="cpu"), rounds
        self.network = timm.create_model(R50, pretrained=True).eval().requires_grad_(False)
        self.target = self.model.classes.index(target)
        self.scratch = scratch
        if data:
            images = tl.load_images(data).distinct()
            self.originals, rest = images.split(min(100, len(images) - 20))
        else:
            self.originals, rest = tl.load_images(bundled.MONUMENTS).split(45)
        enough = len(self.originals) == 100
        self.files = self.originals if enough else augmented(self.originals, 100, scratch / "photographs")
        self.held_files = rest[:50]

    @cached_property
    def fit(self):
        return extract(self.model, self.files)

    @cached_property
    def held(self):
        return extract(self.model, self.held_files)

    @cached_property
    def explainer(self):
        return self.fitted("aligned-nmf", self.fit)

    def fitted(self, method, images, seed=0):
        return tl.Explainer(self.model, method, 32, seed).fit(images, self.target)


def fit(s):
    batches = s.fit.inputs().split(16)
    times = medians(s.rounds, lambda: s.fitted("aligned-nmf", s.files), lambda: list(map(s.network, batches)))
    within("fit with aligned-nmf, against the forward pass", *times, 1.25)


def explain(s):
    ready, ours = s.held[0].inputs(), partial(s.explainer.explain, s.held_files.paths[0])
    within("explain, against a forward pass", *medians(10 * s.rounds, ours, lambda: s.network(ready)), 1.5)


def nmf(s):
    """Each solver gets the fewest iterations, in fives, that reach scikit-learn's error at its defaults."""
    from overcomplete.optimization.nmf import hierarchical_als
    from sklearn.decomposition import NMF as Reference

    rows, context = s.fit.rows, Context(s.fit.image_of_row)
    reference = Reference(32, random_state=0)
    goal = reference.fit(rows.numpy()).reconstruction_err_

    def ours(sweeps):
        return NMF(32, max_sweeps=sweeps).fit(rows, context)

    def our_error(sweeps):
        reducer = ours(sweeps)
        return (reducer.decode(reducer.encode(rows)) - rows).double().norm()

    def peer(steps):  # from our start, since its own is random and needs more steps
        return hierarchical_als(rows, *nndsvd(rows, 32, 0), max_iter=steps, tol=0)

    def peer_error(steps):
        return (torch.matmul(*peer(steps)) - rows).double().norm()

    sweeps, steps = (_fewest(lambda n, error=error: error(n) <= 1.0005 * goal) for error in (our_error, peer_error))
    print(f"  scikit-learn takes {reference.n_iter_} iterations to the error {goal:.1f}")
    for name, count, error in ("ours", sweeps, our_error), ("Overcomplete", steps, peer_error):
        reached = error(count) / goal
        print(f"  {name}: {count}" + (f", and is still {reached - 1:.2%} above it" if reached > 1.0005 else ""))
    own, sklearn, other = medians(
        s.rounds, lambda: ours(sweeps), lambda: reference.fit(rows.numpy()), lambda: peer(steps)
    )
    arrived = our_error(sweeps) <= 1.0005 * goal
    faster("NMF, against scikit-learn", own, sklearn, 5, arrived)
    faster("NMF, against Overcomplete's HALS", own, other, 1, arrived)


def _fewest(enough, most=640):
    """`most` for a solver that has settled in another minimum."""
    low, high = 0, 20
    while not enough(high):
        if high >= most:
            return most
        low, high = high, 2 * high
    while high - low > 5:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def many_concepts(s):
    rows, context = s.fit.rows, Context(s.fit.image_of_row)
    many, few = medians(s.rounds, lambda: NMF(320).fit(rows, context), lambda: NMF(32).fit(rows, context))
    within("NMF with 320 concepts, against 32", many, few, 30)


def sparse(s):
    """The peer trains until its held-out error stops falling, and is timed to its best. Checks are off the clock."""
    from overcomplete.sae import TopKSAE

    model = tl.load_model(R18, device="cpu")
    train = extract(model, augmented(s.originals, 511, s.scratch / "for sparse")).rows[:25_000]
    held = extract(model, s.held_files).rows

    def error(rebuilt):
        return float((rebuilt - held).norm() / held.norm())

    def ours():
        return Sparse(256, active=4).fit(train, Context(torch.arange(len(train))))

    (own,), reducer = medians(s.rounds, ours), ours()
    reached = error(reducer.decode(reducer.encode(held)))
    runs = [plain.topk_to_its_best(TopKSAE, train, held, rate) for rate in (1e-3, 3e-3, 1e-2)]
    for (goal, seconds), rate in zip(runs, (1e-3, 3e-3, 1e-2)):
        print(f"  Overcomplete at rate {rate}: held-out error {goal:.3f} in {seconds:.1f} s; ours {reached:.3f}")
    goal = min(goal for goal, _ in runs)
    theirs = min(seconds for best, seconds in runs if best <= 1.005 * goal)
    faster("256 sparse concepts, against Overcomplete's TopK autoencoder", own, theirs, 3, reached <= goal)


def scores(s):
    dictionary, batches = tl.ConceptDictionary(s.model, n_concepts=1024).fit(s.fit), s.fit.inputs().split(16)
    times = medians(s.rounds, lambda: dictionary.scores(s.files), lambda: list(map(s.network, batches)))
    within("scores of 1,024 concepts, against the forward pass", *times, 1.3)


def sobol(s):
    bottleneck, images = s.explainer.bottleneck, s.held[:20]
    codes = bottleneck.encode(images)

    def exact():
        return exact_indices((bottleneck.gradients(images, codes) * codes).sum(1))

    def sampled():
        return [sampled_indices(bottleneck, images[i], codes[i], designs=32) for i in range(len(images))]

    faster("Sobol indices, against sampling", *medians(s.rounds, exact, sampled), 100)


def craft(s):
    sys.modules["tensorflow"] = ModuleType("tensorflow")  # its PyTorch path imports this and never calls it
    from craft.craft_torch import Craft

    model, files = tl.load_model(R18, device="cpu"), s.files[:CRAFT_IMAGES]
    network = timm.create_model(R18, pretrained=True).eval()
    inputs = torch.stack([model.preprocess(image) for image in files])

    def peer():
        theirs = Craft(network.forward_features, network.forward_head, 25, batch_size=16, patch_size=64, device="cpu")
        theirs.fit(inputs)
        theirs.estimate_importance(inputs, s.target)

    own, theirs = medians(s.rounds, lambda: tl.Explainer(model, "craft", 25).fit(files, s.target), peer)
    faster("craft, against Craft-xai", own, theirs, 2)


def face(s):
    rows, image_of_row = Patches(resized=False)(s.fit, 0)
    context = Context(image_of_row, 0, s.target, source=s.fit)

    def compare(name, steps, tolerance):
        ours, theirs = FACE(25, max_steps=steps, tolerance=tolerance), []

        def loop():
            theirs[:] = plain.face(rows, 25, s.network.fc, steps, tolerance)

        times = medians(s.rounds, lambda: ours.fit(rows, context), loop)
        arrived = ours.losses[-1] <= 1.001 * theirs[-1]
        faster(f"FACE, {name} ({len(theirs)} steps, loss {theirs[-1]:.4g}), against the plain loop", *times, 5, arrived)

    compare("the authors' stopping rule", 22_000, 1e-3)
    compare("no stopping rule", 200, 0)


def trance(s):
    """From ready activations, a seed a round. The plain loop's checks of Fidelity are off the clock."""
    reference, own, theirs = s.held.logits[:, s.target].numpy(), [], []
    for seed in range(s.rounds):
        explainer = tl.Explainer(s.model, "trance", 32, seed)
        own += medians(1, partial(explainer.fit, s.fit, s.target))
        goal = fidelity(reference, explainer.predict(s.held)[:, s.target])
        for network, seconds in plain.vae_epochs(s.fit[15:].rows, 32, EPOCHS, seed):
            with torch.no_grad():
                rebuilt = network.decode(network.posterior(s.held.rows)[0].relu())
            reached = fidelity(reference, s.held.head(rebuilt)[:, s.target].numpy())
            theirs[seed:] = [seconds]
            if reached >= goal:
                break
        print(f"  seed {seed}: Fidelity {goal:.3f} in {own[-1]:.0f} s; plain {reached:.3f} in {theirs[-1]:.0f} s")
    faster("fit with trance, against the plain loop", statistics.median(own), statistics.median(theirs), 3)


BENCHMARKS = {
    work.__name__: work for work in (fit, explain, nmf, many_concepts, sparse, scores, sobol, craft, face, trance)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--data", help="a folder of 40 or more JPEG files (default: crops of the bundled photographs)")
    parser.add_argument("--target", default="palace")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["TRANCE_QUIET"] = "1"
    warnings.filterwarnings("ignore", "NMF has not converged|Maximum number of iterations")
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as folder:
        setting = Setting(options.data, options.target, options.rounds, Path(folder))
        for name in options.only:
            BENCHMARKS[name](setting)
