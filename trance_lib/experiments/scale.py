"""TraNCE's Table II without caps: every position, every patch and the VAE at full width, on more and more images."""

import numpy as np
from torch import Tensor

from ..concepts.bottleneck import Bottleneck
from ..concepts.samplers import Patches, Positions, Sample
from ..metrics.evaluation import CONSTANT, RANDOM
from ..models import Activations
from ..reducers import NMF, PCA, VAE, ConstantMean, Context, KMeans, RandomVectors, Reducer
from .concepts import logit_record, pooled
from .registry import experiment
from .trial import HeldOutTrial, Record, timed

FULL_VAE = "trance"  # all channels, positions and epochs
DEFAULT_VAE = "trance, default"  # the library's, with its caps
PRINTED_VAE = "trance, as printed"  # the paper's recipe, read literally
POOLED_NMF = "nmf on pooled maps"  # CRAFT, with the whole image as its only patch
POOLED_CRAFT = "craft, pooled"  # the fit of "craft", scored on pooled maps
NAMES = (FULL_VAE, DEFAULT_VAE, PRINTED_VAE, "ice-nmf", "ice-pca", "ice-kmeans", "craft", POOLED_NMF, CONSTANT, RANDOM)

IMAGES_PER_BATCH = 16  # Section V-A
STORED_DECIMALS = 4  # full precision would make a cell three times as large


@experiment("scale", varied="method", values=NAMES, faith_by=("method", "fitted_on", "scored_on"))
def scores_at_scale(
    trial: HeldOutTrial, method: str, images: int = 100, n_concepts: int = 32, epochs: int = 100, seed: int = 0
) -> list[Record]:
    """One fit on the first `images` images, scored on those and on the held-out ones."""
    trial = trial.limited(n_fit=images)
    rows, image_of_row = _sample(method, trial.fit, seed)
    reducer = _reducer(method, n_concepts, epochs, trial.fit)
    about_the_fit: Record = {"fitted_on": len(trial.fit), "seed": seed, "rows": len(rows)}
    with timed(about_the_fit, "fit_seconds"):
        reducer.fit(rows, Context(image_of_row, seed))
    if isinstance(reducer, VAE):
        about_the_fit |= _training_record(reducer.history)

    bottleneck = Bottleneck(reducer, trial.target)
    variants = [method, POOLED_CRAFT] if method == "craft" else [method]
    records = []
    for variant in variants:
        for scored_on, scored in {"held out": trial.held, "fitted": trial.fit}.items():
            maps = pooled(scored) if variant in (POOLED_NMF, POOLED_CRAFT) else scored
            scores = _rounded(logit_record(maps, bottleneck))
            records.append({"method": variant, "scored_on": scored_on} | about_the_fit | scores)
    return records


def _sample(method: str, images: Activations, seed: int) -> Sample:
    if method == DEFAULT_VAE:
        return Positions()(images, seed)
    if method == "craft":
        return Patches(resized=True)(images, seed)
    if method == POOLED_NMF:
        images = pooled(images)
    return images.rows, images.image_of_row


def _reducer(method: str, n_concepts: int, epochs: int, images: Activations) -> Reducer:
    positions = images.maps[0, 0].numel()
    # All the epochs run, and the one that is best on the validation images is kept.
    max_steps = epochs * len(images) * positions
    if method == FULL_VAE:
        return VAE(
            n_concepts,
            batch_size=IMAGES_PER_BATCH * positions,
            epochs=epochs,
            patience=epochs,
            max_steps=max_steps,
            components=None,
            allow_collapse=True,
        )
    reducers: dict[str, Reducer] = {
        DEFAULT_VAE: VAE(n_concepts, allow_collapse=True),
        PRINTED_VAE: VAE.as_printed(n_concepts, epochs=epochs, patience=epochs, max_steps=max_steps),
        "ice-nmf": NMF(n_concepts),
        "ice-pca": PCA(n_concepts),
        "ice-kmeans": KMeans(n_concepts, kept=None),
        "craft": NMF(n_concepts),
        POOLED_NMF: NMF(n_concepts),
        CONSTANT: ConstantMean(),
        RANDOM: RandomVectors(n_concepts),
    }
    return reducers[method]


def _training_record(history: Tensor) -> Record:
    """The losses at the epoch that was kept, and the whole history for Fig. 5."""
    kept_epoch = int(history[:, 1].argmin())
    training_loss, validation_loss, _ = history[kept_epoch].tolist()
    return {
        "epochs": len(history),
        "kept_epoch": kept_epoch + 1,
        "training_loss": training_loss,
        "validation_loss": validation_loss,
        "history": history.cpu().double().round(decimals=STORED_DECIMALS).tolist(),
    }


def _rounded(record: Record) -> Record:
    lists = {key: value for key, value in record.items() if isinstance(value, list)}
    return record | {key: np.round(value, STORED_DECIMALS).tolist() for key, value in lists.items()}
