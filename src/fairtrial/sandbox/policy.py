"""What a sandboxed program may reach, and how that divides the file system."""

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from fairtrial.sandbox.programs import python_paths

PACKAGE = Path(__file__).resolve().parents[1]
OWN_DATA = PACKAGE / "data"
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
ETC = (
    *("ld.so.cache", "ld.so.conf", "ld.so.conf.d", "alternatives", "os-release"),
    *("passwd", "group", "nsswitch.conf", "localtime", "timezone", "locale.alias", "mime.types"),
    *("hosts", "host.conf", "resolv.conf", "gai.conf", "services", "protocols"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
    f"python{sys.version_info.major}.{sys.version_info.minor}",
)

Access: TypeAlias = Literal["read", "write", "hide"]
Zones: TypeAlias = dict[Path, Access]
"""Real paths, outermost first. Each holds for all beneath it, down to the next one."""


@dataclass(frozen=True)
class Policy:
    """Paths are the same inside and outside. Those that do not exist are ignored."""

    folder: Path
    """The working directory. It is readable, and writable only if it is in `writable`."""
    writable: tuple[Path, ...] = ()
    readable: tuple[Path, ...] = ()
    """These only add access: one inside a writable folder is writable."""
    hidden: tuple[Path, ...] = ()
    """Unreadable, apart from paths strictly inside them that are granted by name."""
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The whole environment."""
    network: bool = False

    @property
    def granted(self) -> tuple[Path, ...]:
        """As they were named, so perhaps by way of links."""
        system = (*map(Path, SYSTEM), *(Path("/etc", name) for name in ETC))
        return (*system, *python_paths(), PACKAGE, self.folder, *self.readable, *self.writable)

    @property
    def zones(self) -> Zones:
        asked: Zones = dict.fromkeys(_real(self.granted), "read")
        asked |= dict.fromkeys(_real(self.writable), "write")
        asked = {path: asked[path] for path in asked if not path.is_relative_to(OWN_DATA)}
        asked |= dict.fromkeys(_real((*self.hidden, OWN_DATA)), "hide")
        zones: Zones = {}
        for path in sorted(asked):
            around = access_at(path, zones)
            if asked[path] != around and (asked[path], around) != ("read", "write"):
                zones[path] = asked[path]
        return zones


def access_at(path: Path, zones: Zones) -> Access:
    return next((zones[place] for place in (path, *path.parents) if place in zones), "hide")


def _real(paths: Iterable[Path]) -> list[Path]:
    return [path.resolve() for path in paths if os.access(path, os.F_OK)]
