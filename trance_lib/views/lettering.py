"""Users' names in figures: whole words, in whatever script they are written."""

import textwrap
import unicodedata
import warnings
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

DEFAULT_FONT = "DejaVu Sans"


def wrapped(text: str, width: int = 16, most_lines: int = 4) -> str:
    """Lines break between words. Only a word of over twice the width is broken, as in scripts without spaces."""
    lines = []
    for line in text.split("\n"):
        wide = any(unicodedata.east_asian_width(letter) in "WF" for letter in line)
        overlong = max(map(len, line.split()), default=0) > (width // 2 if wide else 2 * width)
        options = {"break_long_words": overlong, "break_on_hyphens": False, "max_lines": most_lines, "placeholder": "…"}
        lines.append(textwrap.fill(line, width // 2 + 1 if wide else width, **options))  # type: ignore[arg-type]
    return "\n".join(lines)


def find_fonts(figure: Figure) -> None:
    """Give each text the installed fonts that its letters need. A letter that none has is spelt by its number."""
    for text in figure.findobj(Text):
        fonts = {letter: _font_with(letter) for letter in text.get_text() if not letter.isascii()}
        if others := sorted({font for font in fonts.values() if font not in (None, DEFAULT_FONT)}):
            text.set_fontfamily([DEFAULT_FONT, *others])
        if lacking := {ord(letter): f"\\u{ord(letter):04x}" for letter, font in fonts.items() if font is None}:
            warnings.warn(f"No installed font can write {text.get_text()!r}: install one, such as Noto.", stacklevel=3)
            text.set_text(text.get_text().translate(lacking))


@cache
def _font_with(letter: str) -> str | None:
    upright = [font for font in font_manager.fontManager.ttflist if font.style == "normal"]
    for font in sorted(upright, key=lambda font: (font.name != DEFAULT_FONT, "Sans" not in font.name, font.name)):
        with suppress(OSError, RuntimeError):  # listed, and since removed
            face = FT2Font(font.fname)
            if face.scalable and face.get_char_index(ord(letter)) and "Last Resort" not in font.name:
                return font.name
    return None
