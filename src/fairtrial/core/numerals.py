"""Numbers as people write them: 1,234.5 or 1.234,5, with spaces, or as a percentage."""

import re
import unicodedata


def _shape(mark: str, groups: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+|\d+"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?")


SHAPES = {".": _shape(".", ", '’"), ",": _shape(",", ". '’")}


def readings(text: str) -> dict[str, float]:
    """The value under each decimal mark that fits. 1,250 has two, and they differ."""
    plain = unicodedata.normalize("NFKC", text).strip().replace("−", "-")
    digits, scale = plain.removesuffix("%").strip(), 100 if plain.endswith("%") else 1
    return {
        mark: float(re.sub(rf"[^\deE+\-{mark}]", "", digits).replace(mark, ".")) / scale
        for mark, shape in SHAPES.items()
        if shape.fullmatch(digits)
    }
