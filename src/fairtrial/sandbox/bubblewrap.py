"""A policy as bubblewrap's options: an empty root, with only what is granted mounted in it."""

import os
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from fairtrial.sandbox.policy import Policy, Zones, access_at

ALWAYS = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session")


@cache
def program() -> str | None:
    """Looked up once, so that the one that is proven is the one that runs."""
    found = shutil.which("bwrap")
    return found and str(Path(found).absolute())


def options(policy: Policy) -> list[str]:
    zones = policy.zones
    masks = [path for path, access in zones.items() if access == "hide" and path.is_dir()]
    folder = policy.folder.resolve()
    steps: list[tuple[str | Path, ...]] = [
        ALWAYS,
        ("--share-net",) if policy.network else (),
        *_mounts({path: zones[path] for path in zones if path == Path("/")}, masks),
        ("--proc", "/proc", "--dev", "/dev"),
        *_mounts({path: zones[path] for path in zones if path != Path("/")}, masks),
        *(("--symlink", link.readlink(), link) for link in _missing_links(policy, zones)),
        ("--dir", folder) if folder.is_dir() else (),
        # Or a write outside would seem to succeed, into memory.
        *(("--remount-ro", path) for path in (*masks, Path("/"))),
        ("--chdir", folder),
    ]
    return [str(word) for step in steps for word in step]


def _mounts(zones: Zones, masks: list[Path]) -> Iterator[tuple[str | Path, ...]]:
    for path, access in zones.items():
        if access != "hide":
            yield "--bind" if access == "write" else "--ro-bind", path, path
        elif path in masks:
            yield "--tmpfs", path
        else:  # A device cannot be opened on such a mount.
            yield "--ro-bind", os.devnull, path


def _missing_links(policy: Policy, zones: Zones) -> list[Path]:
    """Real paths are mounted, so the links that lead to them are made again."""
    paths = (path.absolute() for path in policy.granted if os.access(path, os.F_OK))
    links = {link for path in paths for link in _links_on_the_way(path)}
    return sorted(link for link in links if access_at(link, zones) == "hide")


def _links_on_the_way(path: Path) -> Iterator[Path]:
    for step in (path, *path.parents):
        if step.is_symlink():
            link = step.parent.resolve() / step.name
            yield link
            yield from _links_on_the_way(link.parent / link.readlink())
