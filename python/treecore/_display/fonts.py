"""Text properties with which matplotlib draws names literally, in any script and without math typesetting."""

import contextlib
from typing import Any

from matplotlib import font_manager, rcParams


def get_text_style(text: str) -> dict[str, Any]:
    """Return the keyword arguments for a matplotlib Text that contains any of the characters of `text`."""
    return {"parse_math": False, "usetex": False, "fontfamily": _find_font_families(text)}


def _find_font_families(text: str) -> list[str]:
    """Return the default font families, followed by installed ones for the characters that the default font lacks."""
    families = [*rcParams["font.family"]]
    default_font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    missing = {ord(character) for character in text if character.isprintable()} - default_font.get_charmap().keys()
    if not missing:
        return families
    for path in sorted(font_manager.findSystemFonts()):
        with contextlib.suppress(RuntimeError, OSError):  # matplotlib also skips the fonts that it cannot load.
            font = font_manager.get_font(path)
            if font.scalable and (covered := missing & font.get_charmap().keys()):
                if font.family_name not in font_manager.get_font_names():  # matplotlib's font cache may be stale.
                    font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing -= covered
        if not missing:
            break
    return families
