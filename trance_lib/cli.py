"""The `trance` command."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from . import __version__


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
    reproduce.add_argument("--profile", default="quick", help="quick (default), paper, five-classes or a YAML file")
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
    return parser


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


def _explain(options: argparse.Namespace) -> None:
    from .images import load_images
    from .models import load_model
    from .report import check_report, write_report

    check_report(options.out, options.method, options.concepts, options.seed)
    images = load_images(options.folder, white=options.white, label_column=options.label_column)
    model = load_model(
        options.model, options.layer, weights=options.weights, class_names=options.classes, device=options.device
    )
    settings = options.target, options.method, options.concepts, options.seed
    write_report(model, images, options.out, *settings, say=_say, suggest_names=options.suggest_names)


def _reproduce(options: argparse.Namespace) -> None:
    from .batch.reproduce import reproduce

    reproduce(options.notebooks, options.profile, options.data, options.out, options.scheduler, options.device)
