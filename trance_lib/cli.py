"""The `trance` command."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from . import __version__
from ._utils.files import checked_destination

AUDIT_SUFFIX = ".audit"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"trance: note: {message}", file=sys.stderr)
            options.run(options)
    except (ValueError, OSError) as error:
        print(f"trance: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"trance: interrupted; {options.kept}", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="trance", description="Concept explanations of image classifiers.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    about = "run the notebooks and write the papers' figures and tables"
    reproduce = commands.add_parser("reproduce", help=about, description=about)
    reproduce.add_argument("notebooks", nargs="*", metavar="NOTEBOOK", help="numbers or names (default: all)")
    reproduce.add_argument("--profile", default="quick", help="quick (default), another bundled one, or a YAML file")
    reproduce.add_argument("--data", type=Path, metavar="DIR", help="a folder of images, or of class folders")
    reproduce.add_argument("--out", type=Path, default=Path("figures"), metavar="DIR", help="default: figures")
    reproduce.add_argument("--scheduler", metavar="ADDRESS", help="run the profile's study on this Dask cluster")
    reproduce.add_argument("--device", help="such as cpu or cuda:1 (default: the profile's, else CUDA when present)")
    kept = "the figures and study cells that had finished are kept, and a study resumes when run again."
    reproduce.set_defaults(run=_reproduce, kept=kept)

    about = "write one page on what a model relies on in a folder of images"
    explain = commands.add_parser("explain", help=about, description=about)
    _add_images_and_model(explain)
    explain.add_argument("--layer", help="default: the last feature map")
    explain.add_argument("--target", help="default: the class of the images' label, else the one predicted most often")
    explain.add_argument("--method", default="sparse", help="default: sparse")
    explain.add_argument("--concepts", type=_count, metavar="N", help="a number, or auto (default: 12 sparse ones)")
    explain.add_argument("--suggest-names", action="store_true", help="let SigLIP name the concepts (the names extra)")
    explain.add_argument("--seed", type=int, default=0)
    explain.add_argument("--out", type=Path, default=Path("report.html"), metavar="FILE", help="default: report.html")
    explain.set_defaults(run=_explain, kept="no report was written, and an earlier one is as it was.")
    _add_audit_and_repair(commands)
    return parser


def _add_audit_and_repair(commands: Any) -> None:
    about = "find and test a model's shortcuts in labelled images; write a page, and beside it the saved audit"
    audit = commands.add_parser("audit", help=about, description=about)
    _add_images_and_model(audit)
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

    about = "write weights that ignore the chosen suspects of a saved audit"
    repair = commands.add_parser("repair", help=about, description=about)
    add = repair.add_argument
    add("audit_file", type=Path, metavar="AUDIT_FILE", help="what trance audit saved, ending in .audit")
    add("--suspects", nargs="+", required=True, metavar="N", help="their numbers or names")
    add("--weights", type=Path, metavar="FILE", help="the audited weights, if they have moved")
    add("--device", help="such as cpu or cuda:1 (default: CUDA when present)")
    add("--out", type=Path, default=Path("fixed.safetensors"), metavar="FILE", help="default: fixed.safetensors")
    repair.set_defaults(run=_repair, kept="no weights were written.")


def _add_images_and_model(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "folder",
        type=Path,
        metavar="FOLDER",
        help="images, a folder of them for each class, or a CSV of paths and labels",
    )
    add("--label-column", metavar="NAME", help="the CSV's column of labels, where that is not plain")
    add("--white", type=float, metavar="VALUE", help="in images of over 8 bits, such as 4095 for 12")
    names = "a timm name, torchvision:NAME/WEIGHTS, or a Hugging Face id or folder"
    add("--model", default="resnet18.a1_in1k", help=f"{names} (default: resnet18.a1_in1k)")
    add("--weights", type=Path, metavar="FILE", help="its fine-tuned weights: .safetensors, .pt, .pth or .ckpt")
    add("--classes", nargs="+", metavar="NAME", help="its class names, in the order of its logits")
    add("--device", help="such as cpu or cuda:1 (default: CUDA when present)")


def _count(text: str) -> int | str:
    return text if text == "auto" else int(text)


def _say(line: str) -> None:
    print(
        line.encode(sys.stdout.encoding or "utf-8", "backslashreplace").decode(sys.stdout.encoding or "utf-8"),
        flush=True,
    )


def _images_and_model(options: argparse.Namespace) -> tuple[Any, Any]:
    from .images import load_images
    from .models import load_model

    images = load_images(options.folder, white=options.white, label_column=options.label_column)
    model = load_model(
        options.model, options.layer, weights=options.weights, class_names=options.classes, device=options.device
    )
    return images, model


def _explain(options: argparse.Namespace) -> None:
    from .report import check_report, write_report

    check_report(options.out, options.method, options.concepts, options.seed)
    images, model = _images_and_model(options)
    settings = options.target, options.method, options.concepts, options.seed
    write_report(model, images, options.out, *settings, say=_say, suggest_names=options.suggest_names)


def _audit(options: argparse.Namespace) -> None:
    from .audit import Audit, check_settings
    from .images import load_images
    from .report.audit_page import summary
    from .report.rendering import checked_page, write_page

    settings = options.concepts, options.seed, options.budget, options.least_effect
    check_settings(*settings)
    page = checked_page(options.out)
    saved = checked_destination(page.with_suffix(AUDIT_SUFFIX))
    held = options.held_out and load_images(options.held_out, white=options.white, label_column=options.label_column)
    against = options.against and Audit.load(options.against, device=options.device)
    if against and saved == checked_destination(options.against):
        raise ValueError(f"This audit would replace {options.against}: give it another name with --out.")
    images, model = _images_and_model(options)
    audit = Audit(model, None, *settings).fit(images, held)
    audit.save(saved)
    _say(f"The audit is saved at {page.with_suffix(AUDIT_SUFFIX)}")
    if options.suggest_names or (options.suggest_names is None and find_spec("sentencepiece")):
        try:
            audit.suggest_names()
            audit.save(saved)
        except OSError as error:
            warnings.warn(f"No names are suggested. {error}", stacklevel=1)
    write_page(page, audit.page(saved, against))
    _say(f"{summary(audit.suspects)}\nThe page is at {page}")


def _repair(options: argparse.Namespace) -> None:
    from .audit import Audit
    from .auditing.repair import checked_weights_file

    checked_weights_file(options.out)
    if options.audit_file.suffix.lower() in (".html", ".htm"):
        raise ValueError(f"That is the page: give the saved audit, {options.audit_file.with_suffix(AUDIT_SUFFIX)}.")
    audit = Audit.load(options.audit_file, device=options.device, weights=options.weights)
    checked_weights_file(options.out, audit.model)
    repair = audit.repair([int(each) if each.isdecimal() else each for each in options.suspects])
    repair.save(options.out)
    _say(f"{repair.report()}\nThe repaired weights are at {options.out}")


def _reproduce(options: argparse.Namespace) -> None:
    from .batch.reproduce import reproduce

    reproduce(options.notebooks, options.profile, options.data, options.out, options.scheduler, options.device)
