"""`trance audit`."""

import argparse
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..utils.files import checked_destination, keep_earlier, save_table
from .inputs import AUDIT_SUFFIX, add_images, add_model, images_from, model_from, say


def add_to(commands: Any) -> None:
    """Declare the options."""
    about = "find and test a model's shortcuts in labelled images; write a page, and beside it the saved audit"
    audit = commands.add_parser("audit", help=about, description=about)
    add_images(audit)
    add_model(audit)
    add = audit.add_argument
    add(
        "--held-out",
        type=Path,
        metavar="FOLDER",
        help="images for the tests (default: their own split, or three in ten)",
    )
    add("--groups", nargs="+", action="extend", metavar="COLUMN", help="columns of the table, such as the hospital")
    add("--keep-together", metavar="COLUMN", help="a column, such as the patient, that no split may part")
    add("--clean-split", type=Path, metavar="FILE", help="write a CSV table with a split that does not leak")
    add("--masks", type=Path, metavar="FOLDER", help="an outline of each image's subject, under the image's name")
    add(
        "--concept",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "FOLDER"),
        help="a suspect of your own, from 4 to 200 images that show it",
    )
    add("--layer", help="the deepest to search (default: the last feature map)")
    add("--concepts", type=int, metavar="N", help="in each layer (default: 48, and 8 for each further class)")
    add("--budget", type=int, metavar="N", help="forward passes for the tests (default: all that shortcuts need)")
    add("--least-effect", type=float, default=0.05, metavar="P", help="the change in probability that counts (0.05)")
    add("--against", type=Path, metavar="AUDIT_FILE", help="another model's audit of these images, to compare with")
    add("--suggest-names", action=argparse.BooleanOptionalAction, help="by SigLIP (default: with the names extra)")
    add("--no-pictures", action="store_true", help="write no image and no path into the page or the saved audit")
    add("--scheduler", metavar="ADDRESS", help="scan and test on this Dask cluster")
    add("--seed", type=int, default=0)
    add("--out", type=Path, default=Path("audit.html"), metavar="FILE", help="default: audit.html, beside audit.audit")
    audit.set_defaults(run=_audit, aftermath="{written} A long scan resumes when run again.")


def _audit(options: argparse.Namespace) -> None:
    from ..auditing.comparison import compare, require_comparable
    from ..auditing.detect.own_concept import suspect_from_examples
    from ..auditing.fitting import add_suspect, prepare_images, run_audit
    from ..auditing.quality.clusters import clean_split
    from ..auditing.report.names import suggest_names
    from ..auditing.report.page import audit_page
    from ..auditing.report.summary import terminal_report
    from ..auditing.result import AuditSettings
    from ..auditing.storage.audit_file import read_audit, write_audit
    from ..auditing.workers import clear
    from ..images import load_images
    from ..report.rendering import checked_page, write_page
    from ..utils.validation import checked_name

    settings = AuditSettings(None, options.concepts, options.seed, options.budget, options.least_effect)
    page = checked_page(options.out)
    saved = page.with_suffix(AUDIT_SUFFIX)
    checked_destination(saved)
    held = options.held_out and images_from(options, options.held_out)
    against = read_audit(options.against, needs_model=False) if options.against else None
    images = images_from(options)
    model = model_from(options)
    inputs: list[str | Path] = [*images.files, *model.files]
    if held:
        inputs += held.files
    if against:
        inputs += [options.against, *against.files]
    examples = {checked_name(name): load_images(folder, white=options.white) for name, folder in options.concept}
    prepared = prepare_images(model, settings, images, held, options.groups, options.masks, options.keep_together)
    inputs += [*prepared.mask_files.values(), *(file for each in examples.values() for file in each.files)]
    checked_destination(page, inputs)
    checked_destination(saved, inputs)
    split_file = options.clean_split and checked_destination(options.clean_split, [*inputs, page, saved])
    if split_file and split_file.suffix.lower() != ".csv":
        raise ValueError(f"The clean split is a CSV table: give a name that ends in .csv, not {split_file.name}.")
    if against:
        require_comparable(against.scan, prepared.given)

    unfinished = saved.with_name(f".{saved.name}.unfinished")
    result = run_audit(model, settings, prepared, options.scheduler, unfinished)
    notes = []
    for name, own in examples.items():
        try:
            suspect = suspect_from_examples(result.scan, result.reader, name, own, None, None, options.seed)
        except ValueError as refusal:  # The audit is worth keeping all the same.
            result.class_gaps.append(f"Your concept “{name}” was left out. {refusal}")
        else:
            notes.append(f"Your concept “{name}” is suspect {add_suspect(result, suspect)}.")
    if options.suggest_names or (options.suggest_names is None and find_spec("sentencepiece")):
        try:
            suggest_names(result)
        except OSError as error:
            warnings.warn(f"No names are suggested. {error}", stacklevel=1)
    # The page is made before the first write. If its own write fails, the old page's fingerprint guards the repair.
    with_pictures = not options.no_pictures
    text = audit_page(result, saved, compare(against, result) if against else None, with_pictures)
    report = terminal_report(result)
    earlier = write_audit(saved, result, with_pictures)
    write_page(page, text)
    if split_file:
        if kept := keep_earlier(split_file):
            notes.append(f"The table that was at {split_file} is kept as {kept}")
        save_table(split_file, clean_split(result.scan, result.clusters, options.seed))
        notes.append(f"The clean split is at {split_file}")
    clear(unfinished)
    say("\n".join([report, *notes]))
    if earlier:
        say(f"The audit that was at {saved} is kept as {earlier}. To check for its shortcuts, name that file.")
    say(f"The audit is saved at {saved}\nThe page is at {page}")
