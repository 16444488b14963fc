"""The column map that a file probably needs, for the message that asks for one."""

import json
import re

from fairtrial.core.values import Json, as_text
from fairtrial.load.fields import column_key
from fairtrial.load.helpdesks import opening_of

ID = re.compile(r"(?:.*_)?(?:id|no|nr|number|ref)\.?|#|index")
ASKS = re.compile("input|question|prompt|query|message|text|utterance|request|body")
ANSWERS = re.compile("expected|answer|label|intent|category|class|gold|target|output|truth")


def guess_map(record: dict[str, Json]) -> dict[str, Json]:
    keys = {column_key(name): name for name in record if name}
    if opening := opening_of(keys):
        return {"input": {"subject": keys["subject"], "body": keys[opening]}}
    others = [key for key in keys if not ID.fullmatch(key)]
    if not others:
        return {"input": "COLUMN"}

    def asks(key: str) -> tuple[bool, bool, bool]:
        is_sentence = len(as_text(record[keys[key]]).split()) > 2
        return not ANSWERS.search(key), bool(ASKS.search(key)), is_sentence

    others.remove(asked := max(others, key=asks))
    if not others:
        return {"input": keys[asked]}
    answer = next(filter(ANSWERS.search, others), others[-1])
    return {"input": keys[asked], "expected": keys[answer]}


def as_yaml(value: Json) -> str:
    """On one line, with quotes only where YAML needs them."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_yaml(k)}: {as_yaml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_yaml, value))}]"
    is_plain = re.fullmatch(r"(?!(?:true|false|null)$)[^\W\d][\w ./-]*(?<! )", value, re.I)
    return str(value) if is_plain else json.dumps(value, ensure_ascii=False)
