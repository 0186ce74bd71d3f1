"""From a folder to the report's page."""

import base64
from collections.abc import Callable
from pathlib import Path

import jinja2

from .. import __version__
from .._utils.files import write_atomically
from ..explainer import Explainer
from ..metrics import faith
from ..models import SplitModel
from ..views.concepts import example_pictures
from ..views.pictures import Picture, as_jpeg, bessel_overlay
from .sections import MOST_IMAGES, Section, class_groups, explain_group

MAX_SECTIONS = 100


def write_report(
    model: SplitModel,
    folder: Path,
    out: Path,
    target: str | int | None = None,
    method: str = "aligned-nmf",
    n_concepts: int | str | None = None,
    seed: int = 0,
    say: Callable[[str], None] = print,
) -> None:
    """Write `out` only once the whole page is made. A class folder that is too small is named in the page."""
    Explainer(model, method, n_concepts, seed)  # refuses bad settings before any image is read
    out = out.expanduser()
    if out.is_dir() or out.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is one web page, and {out} is no name for one: try --out report.html.")
    asked = None if target is None else (model.classes.index(target), "the class that was asked for")
    groups = class_groups(folder)
    if len(groups) > MAX_SECTIONS:
        raise ValueError(f"{folder} has {len(groups)} class folders, past the limit of {MAX_SECTIONS}: choose some.")

    sections: list[Section] = []
    too_small = [title for title, images in groups.items() if len(images) < 2]
    if len(too_small) == len(groups):
        raise ValueError(f"Too few images in {folder}: concepts are what images share, so a class needs 2 at least.")
    for number, (title, images) in enumerate(groups.items(), 1):
        if title not in too_small:
            say(f"[{number}/{len(groups)}] {title!a}: {len(images)} images")
            named = model.classes.of_folder(title) if len(groups) > 1 else None
            chosen = asked or (None if named is None else (named, "the class that the folder is named after"))
            sections.append(explain_group(model, title, images, chosen, method, n_concepts, seed))

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    environment.globals.update(uri=_data_uri, overlay=bessel_overlay, example_pictures=example_pictures)
    limits = {"most_images": MOST_IMAGES, "least_for_coherence": faith.MIN_IMAGES, "chance": faith.chance_coherence}
    page = environment.get_template("template.html").render(
        model=model, method=method, seed=seed, sections=sections, too_small=too_small, version=__version__, **limits
    )
    write_atomically(out, page.encode(errors="replace"))
    say(f"The report is at {out}")


def _data_uri(picture: Picture, side: int = 128) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(as_jpeg(picture, side)).decode()
