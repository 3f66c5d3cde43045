"""A node's `expect`, cut down to what an agent program takes as the shape of its answer.

What is left out only loosens it, and the whole schema is still checked afterwards.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

_PLAIN = {"type", "description", "required", "enum", "const"}
_PLAIN |= {"minimum", "maximum", "minItems", "maxItems"}
_WRAPPER = "answer"
_MOST_CHARACTERS = 50_000  # it is one argument of a command


class OutputSchema(NamedTuple):
    """The programs take the schema of an object only, so any other value is put into one."""

    schema: dict[str, Any]
    is_wrapped: bool

    @property
    def text(self) -> str:
        return json.dumps(self.schema, default=str)

    @property
    def is_closed(self) -> bool:
        """Whether it names every field and requires each, as OpenAI's strict mode demands."""
        return all(map(_is_closed, _parts(self.schema)))

    def unwrap(self, answer: str) -> str:
        try:
            value = json.loads(answer)
        except ValueError:
            return answer
        if self.is_wrapped and isinstance(value, dict) and value.keys() == {_WRAPPER}:
            return json.dumps(value[_WRAPPER], ensure_ascii=False)
        return answer


def output_schema(expect: Mapping[str, Any] | None) -> OutputSchema | None:
    """None, if nothing of it can be handed over."""
    if not expect or "type" not in expect or "draft-03" in str(expect.get("$schema")):
        return None
    schema = _portable(expect, expect.get("$defs", {}).keys())
    if is_wrapped := schema["type"] != "object":
        shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        schema = {"type": "object", "properties": {_WRAPPER: schema}, "required": [_WRAPPER]}
        schema |= {"additionalProperties": False, **shared}
    found = OutputSchema(schema, is_wrapped)
    return found if len(found.text) <= _MOST_CHARACTERS else None


def _portable(schema: object, defined: Collection[str]) -> dict[str, Any]:
    if not isinstance(schema, Mapping):
        return {}
    kept: dict[str, Any] = {}
    for key, value in schema.items():
        if key in _PLAIN or (key == "$ref" and value.removeprefix("#/$defs/") in defined):
            kept[key] = value
        elif key in ("properties", "$defs"):
            kept[key] = {name: _portable(part, defined) for name, part in value.items()}
        elif key == "anyOf" and "properties" not in schema:
            kept[key] = [_portable(part, defined) for part in value]
        elif key == "items" and "prefixItems" not in schema:
            kept[key] = _portable(value, defined)
        elif key == "additionalProperties" and "patternProperties" not in schema:
            kept[key] = value if isinstance(value, bool) else _portable(value, defined)
    return kept


def _parts(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield schema
    named = (*schema.get("properties", {}).values(), *schema.get("$defs", {}).values())
    for part in (*named, *schema.get("anyOf", ()), *filter(None, [schema.get("items")])):
        yield from _parts(part)


def _is_closed(part: dict[str, Any]) -> bool:
    if "$ref" in part or "anyOf" in part:
        return "$ref" not in part or len(part) == 1
    types = part.get("type", ())
    if "object" in types:
        all_required = "properties" in part and {*part.get("required", ())} == {*part["properties"]}
        return all_required and part.get("additionalProperties") is False
    return bool(part.get("items")) if "array" in types else bool(types)
