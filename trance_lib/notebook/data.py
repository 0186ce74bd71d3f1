"""The photographs that a notebook runs on."""

from .. import bundled
from ..images import ImageSet, load_images

MIN_FIT_IMAGES = 10
OTHER_FLOWERS = ("dandelion", "rose", "sunflower", "tulip")


def photographs(data: str | None, n_fit: int, n_held: int, seed: int) -> tuple[ImageSet, ImageSet]:
    """Split a folder at random into up to `n_fit` images to fit on, and `n_held` held-out images.

    If `data` is None, the bundled daisies are used.
    """
    images = load_images(data or bundled.DAISIES)
    if len(images) < n_held + MIN_FIT_IMAGES:
        raise ValueError(
            f"Too few images: there are {len(images)}, but {n_held} are held out and at least {MIN_FIT_IMAGES} more "
            "are needed to fit on. Add images, or lower n_held."
        )
    held, rest = images.split(n_held, seed)
    return rest[:n_fit], held


def five_classes(
    data: str | None, target: str, n_fit: int, n_held: int, seed: int
) -> tuple[dict[str, ImageSet], dict[str, ImageSet]]:
    """The target's photographs and those of four other flowers, each split as by `photographs`.

    Parameters
    ----------
    data : str or None
        The target's folder. If None, the bundled daisies.
    target : str
        The name of that class.
    n_fit, n_held : int
        For each class.
    seed : int

    Returns
    -------
    fit, held : dict
        From each class's name to its images. The target comes first.
    """
    folders = {str(target): data} | {name: str(bundled.FLOWERS / name) for name in OTHER_FLOWERS}
    fit = {}
    held = {}
    for name, folder in folders.items():
        fit[name], held[name] = photographs(folder, n_fit, n_held, seed)
    return fit, held
