"""`trance repair`."""

import argparse
import shutil
import warnings
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .inputs import add_saved_audit, audit_from, model_from, say, suspects_from

if TYPE_CHECKING:
    from ..models import SplitModel


def add_to(commands: Any) -> None:
    """Declare the options."""
    about = "write weights that ignore the chosen suspects of a saved audit, unless that does harm"
    command = commands.add_parser("repair", help=about, description=about)
    add = command.add_argument
    add_saved_audit(command)
    add("--suspects", nargs="+", action="extend", required=True, metavar="N", help="their numbers or names")
    add("--method", choices=["head", "tune"], help="change the last layer (the default), or train on edited images")
    add("--start", metavar="FILE_OR_NAME", help="the weights to tune from (default: the model's pretrained ones)")
    add("--epochs", type=int, metavar="N", help="of tuning, at most (default: 4)")
    add("--learning-rate", type=float, metavar="RATE", help="of tuning (default: 1e-4, or 3e-5 for a transformer)")
    add("--force", action="store_true", help="write the weights even if the repair harms")
    add("--model", help="the audited one again, if it was file.py:function or its folder has moved")
    add("--weights", type=Path, metavar="FILE", help="the audited weights, if they have moved")
    add("--device", help="such as cpu or cuda:1 (default: CUDA when present)")
    add("--out", type=Path, default=Path("fixed.safetensors"), metavar="FILE", help="default: fixed.safetensors")
    command.set_defaults(run=_repair, kept="no weights were written.")


def _repair(options: argparse.Namespace) -> None:
    from ..audit import _check_repair_settings
    from ..models.saving import checked_weights_file

    method = options.method or ("tune" if options.start else "head")
    _check_repair_settings(method, options.start, options.epochs, options.learning_rate)
    out = checked_weights_file(options.out)
    model = options.model and model_from(options, audit_from(options, with_model=False).model.options, announce=False)
    audit = audit_from(options, model=model, weights=options.weights)
    suspects = audit._numbers(suspects_from(options) or [])
    start = _start(options.start, audit.model) if method == "tune" else None
    read = [
        options.audit_file,
        *audit.readings.data.paths,
        *([start] if isinstance(start, Path) else start.files if start else []),
    ]
    checked_weights_file(out, audit.model, read)

    with warnings.catch_warnings(action="ignore"):  # the verdict comes first, and says most of it
        repair = audit.repair(suspects, method, start, epochs=options.epochs, learning_rate=options.learning_rate)
        say("\n".join([repair.report(), *(worry for worry in repair.warnings if worry not in repair.summary)]))
        if repair.verdict != "helps" and method == "head":
            say("A last layer cannot bring back what the network has lost: --method tune may.")
        if repair.verdict == "harms" and not options.force:
            raise ValueError("The repair harms, so no weights were written. --force writes them all the same.")
        if out.exists():
            say(f"The weights that were at {out} are kept as {_kept_aside(out)}")
        repair.save(out)
    say(f"The repaired weights are at {options.out}")


def _start(given: str | None, audited: "SplitModel") -> "Path | SplitModel | None":
    """Without one, the pretrained weights of the model that was named, if there are such."""
    from ..models import load_model
    from ..models.saving import SUFFIXES

    if given:
        is_file = Path(given).expanduser().is_file() or Path(given).suffix.lower() in (*SUFFIXES, ".ckpt", ".bin")
        return Path(given).expanduser() if is_file else load_model(given, device="cpu")
    try:
        pretrained = load_model(
            audited.made_from.get("model") or audited.architecture, device="cpu", preprocessing=audited._settings
        )
    except (OSError, ValueError) as error:
        say(f"Tuning starts from the audited weights, which cures less. Give --start for others. {error}")
        return None
    if pretrained.weights_hash == audited.weights_hash:
        say("Tuning starts from the audited weights. Those that they were tuned from cure more: give --start.")
        return None
    say(f"Tuning starts from the pretrained weights of {pretrained.architecture}.")
    return pretrained


def _kept_aside(path: Path) -> Path:
    """A copy, so that an interruption leaves the file where it was."""
    names = (path.with_name(f"{path.stem}.earlier-{number}{path.suffix}") for number in count(1))
    return Path(shutil.copy2(path, next(name for name in names if not name.exists())))
