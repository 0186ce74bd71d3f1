"""The options for images and for a model, which the commands share."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import own_function

if TYPE_CHECKING:
    from ..auditing.audit import Audit
    from ..images import ImageSet
    from ..models import SplitModel

AUDIT_SUFFIX = ".audit"
DEFAULT_MODEL = "resnet18.a1_in1k"


def add_images(command: argparse.ArgumentParser) -> None:
    """FOLDER, and how to read it."""
    add = command.add_argument
    add(
        "folder",
        type=Path,
        metavar="FOLDER",
        help="images, a folder of them for each class, or a table that lists them",
    )
    add_reading(command)


def add_reading(command: argparse.ArgumentParser) -> None:
    """How to read a table, and images of over 8 bits."""
    add = command.add_argument
    add("--label-column", metavar="NAME", help="the table's column of labels, if it has an unusual name")
    add(
        "--image-folder",
        type=Path,
        metavar="FOLDER",
        help="where the table's images are (default: in or below its own)",
    )
    add("--white", type=float, metavar="VALUE", help="the value of white in images of over 8 bits, such as 4095")


def add_model(command: argparse.ArgumentParser, default: str = DEFAULT_MODEL) -> None:
    """All but --layer, whose meaning depends on the command."""
    add = command.add_argument_group("the model").add_argument
    names = "a timm name, torchvision:NAME/WEIGHTS, a Hugging Face id, a folder, or file.py:function"
    add("--model", help=f"{names} (default: {default})")
    add("--weights", type=Path, metavar="FILE", help="its fine-tuned weights, or a checkpoint that holds them")
    add(
        "--averaged",
        action=argparse.BooleanOptionalAction,
        help="take the checkpoint's averaged weights (EMA or SWA), or its trained ones",
    )
    add("--classes", nargs="+", action="extend", metavar="NAME", help="its class names, in the order of its logits")
    add_running(command)
    add = command.add_argument_group(
        "its preprocessing (default: the checkpoint's, else the architecture's)"
    ).add_argument
    add("--size", nargs="+", type=int, metavar="PX", help="the input's side, or its height and width")
    add("--resize", choices=["crop", "squash", "pad"], help="how an oblong picture is made to fit")
    add("--crop", type=float, metavar="SHARE", help="the share of each side that is kept: 0.875 is 224 out of 256")
    add("--mean", nargs="+", type=float, help="one number or three, for intensities from 0 to 1")
    add("--std", nargs="+", type=float, help="the same for the deviation")
    add("--interpolation", metavar="NAME", help="such as bilinear or bicubic")


def add_running(command: argparse.ArgumentParser) -> None:
    """Where and how a model runs."""
    add = command.add_argument_group("speed").add_argument
    add("--device", help="such as cpu, cuda:1 or mps (default: CUDA when present)")
    add("--batch-size", type=int, metavar="N", help="default: 8 to 64, as the device's memory allows")
    add("--workers", type=int, metavar="N", help="the most processes that read images (default: one a core, up to 16)")
    add("--precision", choices=["float32", "bfloat16"], default="float32", help="of the network (default: float32)")


def add_saved_audit(command: argparse.ArgumentParser) -> None:
    """AUDIT_FILE, and what goes with it."""
    add = command.add_argument
    add("audit_file", type=Path, metavar="AUDIT_FILE", help="what trance audit saved, ending in .audit")
    add(
        "--image-folder",
        nargs="+",
        action="extend",
        type=Path,
        metavar="FOLDER",
        help="the audited images, if they have moved",
    )
    add("--fingerprint", metavar="CODE", help="refuse any audit but the one whose page gave this")


def audit_from(options: argparse.Namespace, **how: Any) -> "Audit":
    """What the options of `add_saved_audit` describe."""
    from ..auditing.audit import Audit

    if options.audit_file.suffix.lower() in (".html", ".htm"):
        raise ValueError(f"That is the page: give the saved audit, {options.audit_file.with_suffix(AUDIT_SUFFIX)}.")
    audit = Audit.load(options.audit_file, device=options.device, image_folder=options.image_folder, **how)
    if options.fingerprint not in (None, audit.result.fingerprint):
        raise ValueError(
            f"{options.audit_file} is another audit than the page's, so its suspects have other numbers: "
            "open the page that was written with it, and copy the command again."
        )
    if how.get("with_model", True):
        audit.model.run_with(options.batch_size, options.workers, options.precision)
    return audit


def suspects_from(options: argparse.Namespace) -> list[int | str] | None:
    """Numbers or names."""
    return options.suspects and [int(each) if each.isdecimal() else each for each in options.suspects]


def images_from(options: argparse.Namespace, place: Path | None = None) -> "ImageSet":
    """Those of FOLDER, or of another `place` that is read in the same way."""
    from ..images import load_images

    reading = {name: getattr(options, name, None) for name in ("white", "label_column", "image_folder")}
    if "audit_file" in options:
        reading["image_folder"] = None  # With a saved audit, that option locates the audited images.
    if place is not None and place.is_dir() and "folder" in options and not options.folder.is_dir():
        reading["label_column"] = None  # It was meant for the table, and a folder's labels are its subfolders.
    images = load_images(place or options.folder, **reading)
    for note in images.notes:
        say(note)
    return images


def model_from(options: argparse.Namespace, saved: dict[str, Any] | None = None, announce: bool = True) -> "SplitModel":
    """What the options of `add_model` describe. What they leave open may be `saved` in an audit."""
    from ..models import load_model
    from ..models.standard_transform import NAMES

    saved = saved or {}
    given = vars(options)
    settings = {name: given[name] for name in NAMES if given.get(name) is not None}
    name = options.model or saved.get("model") or DEFAULT_MODEL
    arguments = {
        "layer": given.get("layer"),
        "weights": options.weights or saved.get("weights"),
        "averaged": saved.get("averaged") if given.get("averaged") is None else given["averaged"],
        "class_names": given.get("classes") or saved.get("class_names"),
        "preprocessing": saved.get("preprocessing", {}) | settings,
    } | {name: given[name] for name in ("device", "batch_size", "workers", "precision")}
    # Only what is typed now is ever imported, and never a name from a file.
    if options.model and own_function.is_named(name):
        model = own_function.model_of(name, arguments, bool(settings))
    else:
        model = load_model(name, **arguments)
    if announce:
        say(f"Preprocessing: {model.preprocessing}.")
    return model


def say(line: str) -> None:
    """Print at once, whatever the terminal can show."""
    encoding = sys.stdout.encoding or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)
