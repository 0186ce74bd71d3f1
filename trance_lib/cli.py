"""The `trance` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from . import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
    except (ValueError, OSError) as error:
        print(f"trance: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("trance: interrupted; what had finished is kept.", file=sys.stderr)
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
    reproduce.set_defaults(run=_reproduce)

    about = "write one page on what a model relies on in a folder of images"
    explain = commands.add_parser("explain", help=about, description=about)
    explain.add_argument("folder", type=Path, metavar="FOLDER", help="images, or one folder of them for each class")
    explain.add_argument("--model", default="resnet18.a1_in1k", help="a timm name or torchvision:NAME/WEIGHTS")
    explain.add_argument("--weights", type=Path, metavar="FILE", help="the model's fine-tuned weights, as safetensors")
    explain.add_argument("--classes", nargs="+", metavar="NAME", help="its class names, in the order of its logits")
    explain.add_argument("--layer", help="default: the last feature map")
    explain.add_argument("--target", help="default: the class that the model predicts most often")
    explain.add_argument("--method", default="aligned-nmf", help="default: aligned-nmf")
    explain.add_argument("--concepts", type=_count, metavar="N", help="a number, or auto (default: the method's)")
    explain.add_argument("--seed", type=int, default=0)
    explain.add_argument("--out", type=Path, default=Path("report.html"), metavar="FILE", help="default: report.html")
    explain.set_defaults(run=_explain)
    return parser


def _count(text: str) -> int | str:
    return text if text == "auto" else int(text)


def _explain(options: argparse.Namespace) -> None:
    from .models import load_model
    from .report import write_report

    model = load_model(options.model, options.layer, weights=options.weights, class_names=options.classes)
    settings = options.target, options.method, options.concepts, options.seed
    write_report(model, options.folder, options.out, *settings, say=lambda line: print(line, flush=True))


def _reproduce(options: argparse.Namespace) -> None:
    from .batch.reproduce import reproduce

    reproduce(options.notebooks, options.profile, options.data, options.out, options.scheduler)
