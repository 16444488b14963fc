"""`paths` and `baseUrl` of tsconfig.json. They can only reveal imports, and never hide one."""

import posixpath
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from fairtrial.core.values import Json, as_list
from fairtrial.gates.formats import commented_json
from fairtrial.gates.source import Reader
from fairtrial.gates.tree import folders_above, joined

CONFIGS = ("tsconfig.json", "tsconfig.app.json", "jsconfig.json")


@dataclass(frozen=True)
class _Config:
    base: str | None = None
    paths: dict[str, Json] = field(default_factory=dict)
    home: str = ""
    """The folder of the file that gave `paths`."""

    def over(self, parent: "_Config") -> "_Config":
        base = parent.base if self.base is None else self.base
        return replace(self if self.paths else parent, base=base)

    def places(self, module: str) -> list[str]:
        places = []
        base = self.home if self.base is None else self.base
        for pattern in sorted(self.paths, key=lambda p: ("*" in p, -p.find("*"))):
            head, star, tail = pattern.partition("*")
            if (module.startswith(head) and module.endswith(tail)) if star else module == head:
                rest = module[len(head) : len(module) - len(tail)]
                targets = as_list(self.paths[pattern])
                places += [joined(base, str(target).replace("*", rest)) for target in targets]
        return places if self.base is None else [*places, joined(self.base, module)]


class Aliases:
    def __init__(self, files: Collection[str], reader: Reader) -> None:
        self._files, self._reader = files, reader
        self._configs: dict[str, _Config] = {}

    def places(self, importer: str, module: str) -> list[str]:
        names = (joined(folder, name) for folder in folders_above(importer) for name in CONFIGS)
        configs = (self._config(name) for name in names if name in self._files)
        return [place for config in configs for place in config.places(module)]

    def _config(self, name: str) -> _Config:
        if name not in self._configs:
            self._configs[name] = _Config()  # So that files which extend each other come to an end.
            try:
                self._configs[name] = self._read(name)
            except (ValueError, TypeError, AttributeError, RecursionError):
                self._reader.unparsed.add(name)
        return self._configs[name]

    def _read(self, name: str) -> _Config:
        document, folder = commented_json(self._reader.peek(name).text), posixpath.dirname(name)
        options = document.get("compilerOptions", {})
        base = joined(folder, options["baseUrl"]) if "baseUrl" in options else None
        config = _Config(base, dict(options.get("paths", {}).items()), folder)
        for parent in reversed(as_list(document.get("extends"))):
            path = joined(folder, parent.removesuffix(".json") + ".json")
            if path in self._files:
                config = config.over(self._config(path))
        return config
