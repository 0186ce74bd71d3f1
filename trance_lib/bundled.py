"""Where the notebooks and data are: inside the package when it is installed, and beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_ROOT = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent

NOTEBOOKS = _ROOT / "notebooks"
DATA = _ROOT / "data"
MONUMENTS = DATA / "monuments"
FLOWERS = DATA / "flowers"  # a folder for each of five classes
DAISIES = FLOWERS / "daisy"
