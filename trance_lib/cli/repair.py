"""`trance repair`."""

import argparse
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .inputs import add_running, add_saved_audit, audit_from, images_from, model_from, say, suspects_from

if TYPE_CHECKING:
    from ..models import SplitModel

STATUSES = {"helps": 0, "harms": 1, "unclear": 3}


def add_to(commands: Any) -> None:
    """Declare the options."""
    about = "write weights that ignore the chosen suspects of a saved audit, unless that does harm"
    statuses = "It exits with 0 if the repair helps, 3 if that is unclear, and 1 if it harms or could not be made."
    command = commands.add_parser("repair", help=about, description=about, epilog=statuses)
    add = command.add_argument
    add_saved_audit(command)
    add("--suspects", nargs="+", action="extend", required=True, metavar="N", help="their numbers or names")
    add(
        "--method",
        choices=["auto", "head", "tune", "balance"],
        default="auto",
        help="head changes the last layer, tune trains on edited images, balance evens out real groups, auto chooses",
    )
    add("--start", metavar="FILE_OR_NAME", help="the weights to start from (default: the model's pretrained ones)")
    add("--epochs", type=int, metavar="N", help="of tuning, at most (default: 4)")
    add("--learning-rate", type=float, metavar="RATE", help="of tuning (default: 1e-4, or 3e-5 for a transformer)")
    add("--test", type=Path, metavar="FOLDER", help="labelled images or their table, to compare before and after on")
    add("--groups", nargs="+", action="extend", metavar="COLUMN", help="of the test's table (default: the audit's)")
    add("--force", action="store_true", help="write the weights and exit with 0, whatever the verdict")
    add("--model", help="the audited one again, if it was file.py:function or its folder has moved")
    add("--weights", type=Path, metavar="FILE", help="the audited weights, if they have moved")
    add("--out", type=Path, default=Path("fixed.safetensors"), metavar="FILE", help="default: fixed.safetensors")
    add_running(command)
    command.set_defaults(run=_repair)


def _repair(options: argparse.Namespace) -> int:
    from ..auditing.repair.evaluation import as_text, evaluate, labelled_test_set
    from ..auditing.repair.repairer import RepairSettings
    from ..models.saving import checked_weights_file

    RepairSettings(options.method, options.start, options.epochs, options.learning_rate)  # refuses bad ones at once
    out = checked_weights_file(options.out)
    model = options.model and model_from(options, audit_from(options, with_model=False).model.options, announce=False)
    audit = audit_from(options, model=model, weights=options.weights)
    start = _start(options.start) if options.start else None
    inputs = [options.audit_file, *audit.result.files, *RepairSettings(start=start).files]
    test = None
    if options.test:
        images = images_from(options, options.test)
        scan = audit.result.scan
        test = labelled_test_set(audit.model, images, options.groups, scan.data.groups, scan.fitted_digests)
        inputs += images.files
    elif options.groups:
        raise ValueError("--groups names columns of a test set: give one with --test.")
    checked_weights_file(out, audit.model, inputs)

    with warnings.catch_warnings(action="ignore"):  # The report says the same.
        suspects = suspects_from(options) or []
        repair = audit.repair(
            suspects, options.method, start, epochs=options.epochs, learning_rate=options.learning_rate
        )
    say(repair.report())
    if test:
        say(as_text(evaluate(audit.model, repair.model, test)))
    if repair.verdict != "helps" and options.method == "head":
        say("A last layer cannot bring back what the network has lost. --method tune may.")
    if repair.objection and not options.force:
        say(f"No weights were written. {repair.objection} --force writes them anyway.")
        return STATUSES[repair.verdict]
    if earlier := repair.save(out, force=True):
        say(f"The weights that were at {options.out} are kept as {earlier}")
    say(f"The repaired weights are at {options.out}")
    return 0 if options.force else STATUSES[repair.verdict]


def _start(given: str) -> "Path | SplitModel":
    from ..models import load_model
    from ..models.saving import SUFFIXES

    path = Path(given).expanduser()
    if path.is_file() or path.suffix.lower() in (*SUFFIXES, ".ckpt", ".bin"):
        return path
    return load_model(given, device="cpu")
