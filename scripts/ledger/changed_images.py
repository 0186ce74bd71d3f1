"""How far the scores of FACE's demo move when the same churches are prepared a little differently.

python -m scripts.ledger.changed_images FOLDER_OF_CHURCHES
"""

import sys
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from PIL import Image, ImageFilter, ImageOps

import trance_lib as tl
from trance_lib.experiments import HeldOutTrial
from trance_lib.experiments.face_table import face_scores
from trance_lib.models import SplitModel

from .peers import CHURCH
from .results import FULL, RESNET34, RESULTS

CROPPED_MARGIN = 16  # pixels: the preprocessing cuts 224 out of 256
N_HELD = 50  # the experiment needs some, but only its scores on the fitted images are kept
COLUMNS = ["method", "fitted_on", "authors_c_ins", "authors_c_del", "authors_c_gini", "fitted_kl"]


def uncropped(picture: Image.Image) -> Image.Image:
    """With a margin for the preprocessing to cut off, so that the network sees the whole picture."""
    return ImageOps.expand(picture.resize((224, 224)), CROPPED_MARGIN)


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "uncropped": uncropped,
    "uncropped and softened": lambda picture: uncropped(picture.filter(ImageFilter.GaussianBlur(0.5))),
    "sharpened": lambda picture: picture.filter(ImageFilter.UnsharpMask(radius=1, percent=50, threshold=0)),
    "mirrored": ImageOps.mirror,
}


def scores(model: SplitModel, pictures: list[Image.Image]) -> pd.DataFrame:
    trial = HeldOutTrial(model, pictures, pictures[:N_HELD], CHURCH, labelled=True)
    records = [record for method in ("CRAFT", "FACE") for record in face_scores(trial, method, as_authors=True)]
    return pd.DataFrame(records)[COLUMNS]


def main(folder: Path) -> None:
    model = tl.load_model(RESNET34, device="cpu")
    pictures = list(tl.load_images(folder))
    tables = {name: scores(model, list(map(change, pictures))) for name, change in CHANGES.items()}
    table = pd.concat(tables, names=["change"]).droplevel(1)
    table.to_csv(RESULTS / FULL / "changed_images.csv", float_format="%.4f")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
