"""Every security rule, over every file."""

from collections.abc import Iterator

from fairtrial.core.defects import Defect
from fairtrial.gates.security.secrets import secrets
from fairtrial.gates.source import Reader


def check_security(reader: Reader) -> Iterator[Defect]:
    for name in reader.tree.files(reader.tree.focus):
        source = reader.read(name)
        for line, detail in secrets(source):
            if not reader.allowed(source, line):
                yield Defect("leaked-secret", name, line, detail)
