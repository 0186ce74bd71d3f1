"""`trance audit`."""

import argparse
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .._utils.files import checked_destination
from .inputs import add_images, add_model, images_from, model_from, say

AUDIT_SUFFIX = ".audit"


def add_to(commands: Any) -> None:
    """Declare the options."""
    about = "find and test a model's shortcuts in labelled images; write a page, and beside it the saved audit"
    audit = commands.add_parser("audit", help=about, description=about)
    add_images(audit)
    add_model(audit)
    add = audit.add_argument
    add("--held-out", type=Path, metavar="FOLDER", help="images for the tests (default: three in ten of the others)")
    add("--layer", help="the deepest to search (default: the last feature map)")
    add("--concepts", type=int, metavar="N", help="in each layer (default: 48, and 8 for each further class)")
    add("--budget", type=int, default=2000, metavar="N", help="forward passes for the tests on pixels (default: 2000)")
    add("--least-effect", type=float, default=0.05, metavar="P", help="the change in probability that counts (0.05)")
    add("--against", type=Path, metavar="AUDIT_FILE", help="another model's audit of these images, to compare with")
    add("--suggest-names", action=argparse.BooleanOptionalAction, help="by SigLIP (default: with the names extra)")
    add("--seed", type=int, default=0)
    add("--out", type=Path, default=Path("audit.html"), metavar="FILE", help="default: audit.html, beside audit.audit")
    audit.set_defaults(run=_audit, kept="a file that was not announced as written is as it was.")


def _audit(options: argparse.Namespace) -> None:
    from ..audit import Audit, check_settings
    from ..report.audit_page import _opening
    from ..report.rendering import checked_page, write_page

    settings = options.concepts, options.seed, options.budget, options.least_effect
    check_settings(*settings)
    page = checked_page(options.out)
    saved = checked_destination(page.with_suffix(AUDIT_SUFFIX))
    held = options.held_out and images_from(options, options.held_out)
    against = options.against and Audit.load(options.against, device=options.device)
    images, model = images_from(options), model_from(options)
    read = [*images.files, *(held.files if held else ()), *model.files, options.against]
    read += [*against.model.files, *against.readings.data.paths] if against else []
    checked_destination(page, read), checked_destination(saved, read)
    audit = Audit(model, None, *settings).fit(images, held)
    audit.save(saved)
    say(f"{_opening(audit)}\nThe audit is saved at {page.with_suffix(AUDIT_SUFFIX)}")
    if options.suggest_names or (options.suggest_names is None and find_spec("sentencepiece")):
        try:
            audit.suggest_names()
            audit.save(saved)
        except OSError as error:
            warnings.warn(f"No names are suggested. {error}", stacklevel=1)
    write_page(page, audit.page(saved, against))
    say(f"The page is at {page}")
