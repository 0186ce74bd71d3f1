"""Copy the default run's paper-numbered figures and tables to figures/papers, and write their index.

Run by `make gallery`, after `make figures`. Commit the result only when a figure has changed in substance.
"""

import re
import shutil
from pathlib import Path

from PIL import Image

FIGURES = Path(__file__).resolve().parents[1] / "figures"
WIDTH = 1300
WRITTEN_BY = {
    "00_start_here": r"fig04",
    "02_vae_decomposition": r"fig0[15]",
    "03_bessel_visualization": r"fig03",
    "04_mmd_critic": r"fig02",
    "05_faith_metric": r"fig0[67]",
    "06_sota_comparison": r"table[123]",
    "07_sanity_checks": r"fig(09|10|11)",
    "08_face_variant": r"face_table",
    "09_concepts_and_layers": r"fig08|fig12|table4",
}
OPENING = """# The papers' figures and tables

As `make figures` gives them, with ResNet-18 on the bundled daisies, under TraNCE's numbers. In a table, `printed_…`
columns are the papers' and the rest are ours.
The photographs are under CC BY 2.0: [their list](../data/flowers/CREDITS.csv) names each author.

The printed Tables 2, 3 and 4 and FACE's table need labelled classes, so `make ledger` fills them from the studies of
[the ledger](../docs/reproduction.md#conditions): TraNCE's from the capped one, and FACE's at full scale.
Table 1 needs ILSVRC2012, and is not measured.
"""


def small_copy(source: Path, folder: Path) -> Path:
    """A plot keeps its few colours exactly, and photographs become a JPEG."""
    if source.suffix == ".csv":
        return Path(shutil.copy(source, folder))
    picture = Image.open(source).convert("RGB")
    if picture.getcolors(8000):
        picture.quantize(128).save(copy := folder / source.name, optimize=True)
    else:
        picture.thumbnail((WIDTH, 4 * WIDTH))
        picture.save(copy := folder / f"{source.stem}.jpg", quality=85)
    return copy


def entry(copy: Path) -> str:
    title = re.sub(r"^(fig|table)0?", lambda found: f"{'Fig.' if found[1] == 'fig' else 'Table'} ", copy.stem)
    title = title.replace("2_3", "2 and 3").replace("_", ": ", 1).replace("_", " ").replace("face: ", "FACE's ")
    return (
        f"- [{title}](papers/{copy.name}) (CSV)"
        if copy.suffix == ".csv"
        else f"**{title}**\n\n![{title}](papers/{copy.name})\n"
    )


if __name__ == "__main__":
    files, sections = sorted(path for path in FIGURES.iterdir() if path.suffix in (".png", ".csv")), []
    own = {name: [path for path in files if re.match(pattern, path.name)] for name, pattern in WRITTEN_BY.items()}
    if not all(own.values()):
        raise SystemExit("Some notebooks have written nothing yet: run `make figures` first.")
    shutil.rmtree(FIGURES / "papers", ignore_errors=True)
    (FIGURES / "papers").mkdir()
    for name, paths in own.items():
        entries = [
            entry(small_copy(path, FIGURES / "papers"))
            for path in sorted(paths, key=lambda path: path.suffix != ".png")
        ]
        sections.append(
            f"## From [{name.replace('_', ' ')}](../notebooks/{name}.ipynb)\n\n" + "\n".join(entries).strip()
        )
    (FIGURES / "README.md").write_text("\n\n".join([OPENING.strip(), *sections]) + "\n", encoding="utf-8")
