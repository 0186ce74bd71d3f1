"""`trance check`."""

import argparse
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._utils.files import checked_destination, write_atomically
from .inputs import add_model, add_saved_audit, audit_from, images_from, model_from, say, suspects_from

if TYPE_CHECKING:
    from ..audit import Audit

PASSED, FAILED, COULD_NOT_RUN = 0, 1, 2


def add_to(commands: Any) -> None:
    """Declare the options."""
    about = "ask whether a checkpoint relies on a saved audit's shortcuts"
    statuses = "It exits with 0 if the model passed, 1 if it failed, and 2 if the check could not run."
    command = commands.add_parser("check", help=about, description=about, epilog=statuses)
    add_saved_audit(command)
    add_model(command, "the audit's, with what is now in its file of weights")
    add = command.add_argument
    add(
        "--suspects",
        nargs="+",
        action="extend",
        metavar="N",
        help="default: the findings' marks, looks and backgrounds",
    )
    add("--images", type=Path, metavar="FOLDER", help="labelled images to test on (default: the held-out ones)")
    add("--label-column", metavar="NAME", help="in a table of those")
    add("--white", type=float, metavar="VALUE", help="in those, if they have over 8 bits")
    add("--strict", action="store_true", help="fail when a test is undecided, too")
    add("--least-effect", type=float, metavar="P", help="the change in probability that counts (default: the audit's)")
    add("--json", type=Path, metavar="FILE", help="write the result here as well")
    command.set_defaults(run=_run, trouble=COULD_NOT_RUN, kept="nothing was written.")


def _run(options: argparse.Namespace) -> int:
    try:
        return _check(options)
    except (ValueError, OSError):
        raise
    except Exception:  # Python would exit with 1, which a pipeline would read as a failed model
        traceback.print_exc()
        return COULD_NOT_RUN


def _check(options: argparse.Namespace) -> int:
    from ..audit import check_settings
    from ..storage.model_check import _ModelNeeded

    audit = audit_from(options, with_model=False)
    check_settings(None, 0, 0, audit.least_effect if options.least_effect is None else options.least_effect)
    images = options.images and images_from(options, options.images)
    model = model_from(options, _still_applying(options, audit))
    if options.json:
        read = [options.audit_file, *model.files, *audit.model.files, *audit.readings.data.paths]
        checked_destination(options.json, [*read, *(images.files if images else [])])

    def checked(audit: "Audit") -> Any:
        audit.least_effect = options.least_effect or audit.least_effect
        return audit.check(model, suspects_from(options), images, strict=options.strict)

    try:
        result = checked(audit)
    except _ModelNeeded:
        is_audited = model.weights_hash == audit.model.weights_hash
        try:
            audit = audit_from(options, model=model if is_audited else None)
        except (ValueError, OSError) as error:
            raise ValueError(
                f"A suspect was never tested, and only the audited weights can outline it. {error} "
                "Or audit again with a larger --budget."
            ) from error
        result = checked(audit)
    say(result.report())
    if options.json:
        write_atomically(options.json, result.to_json().encode())
    return PASSED if result.passed else FAILED


def _still_applying(options: argparse.Namespace, audit: "Audit") -> dict[str, Any]:
    """A new checkpoint of the audited architecture is read as the old one was, unless it says otherwise itself."""
    from ..models._checkpoints import preprocessing_in, read_checkpoint

    saved, function = audit.model.options, audit.model._function
    if not (options.model or saved["model"]):
        raise ValueError(f"The audit is of your own model: give --model {function or 'file.py:function'}.")
    is_that_function = bool(function) and Path(function).name == Path(options.model or "").name
    if options.model not in (None, saved["model"]) and not is_that_function:
        return {}
    weights = options.weights or saved["weights"]
    if not weights and saved["had_weights"]:
        raise ValueError("The audit was saved without paths: give the --weights to check.")
    settings = {name: value for name, value in saved["preprocessing"].items() if value is not None}
    settings |= preprocessing_in(read_checkpoint(weights), []) if weights else {}
    return {
        "model": saved["model"],
        "weights": weights,
        "preprocessing": settings,
        "averaged": saved["averaged"] and not options.weights,
    }
