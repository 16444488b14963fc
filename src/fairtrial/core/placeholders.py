"""`@@SECRET:kind@@` in a fixture becomes a made-up key at staging, so none is ever committed."""

import hashlib
import re
from string import ascii_letters, ascii_uppercase, digits

PLACEHOLDER = re.compile(rb"@@SECRET:([\w-]*)@@")

# Without x, no key can read as a row of xxxxxxxx, which scanners take for an example.
_MIXED = re.sub("[xX]", "", ascii_letters + digits)
_BASE32 = ascii_uppercase.replace("X", "") + "234567"

SHAPES = {
    "anthropic": ("sk-ant-api03-", _MIXED, 95),
    "aws": ("AKIA", _BASE32, 16),
    "github": ("ghp_", _MIXED, 36),
    "openai": ("sk-proj-", _MIXED, 64),
    "stripe": ("sk_live_", _MIXED, 24),
}


def filled(content: bytes, salt: str) -> bytes:
    return PLACEHOLDER.sub(lambda match: made_up_key(match[1].decode(), salt).encode(), content)


def made_up_key(kind: str, salt: str) -> str:
    prefix, alphabet, length = SHAPES[kind]
    noise = hashlib.shake_256(f"{kind}:{salt}".encode()).digest(length)
    return prefix + "".join(alphabet[byte % len(alphabet)] for byte in noise)


def unknown_kinds(content: bytes) -> list[str]:
    return sorted({kind.decode() for kind in PLACEHOLDER.findall(content)} - SHAPES.keys())
