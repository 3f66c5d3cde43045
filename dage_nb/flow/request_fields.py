"""A node's `request`: further fields for the model's server, whose text may hold references."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from dage_nb.flow import limits
from dage_nb.flow import parsers as p
from dage_nb.flow.references import Template

# A reply to a request with other values for these couldn't be read, or not as this node's answer.
_SET_BY_THE_RUN = {
    "model": "Use the key `model`.",
    "messages": "Use `prompt` and `system`.",
    "input": "Use `prompt` and `system`.",
    "stream": "Every reply is streamed.",
    "n": "Use `samples`.",
}


def parse_request(value: object, template: Callable[[str], Template]) -> dict[str, Any] | Template:
    """The fields, or one reference that gives them all. Raises ValueError."""
    if isinstance(value, str) and template(value).lone_reference:
        return template(value)
    fields = p.mapping(value)
    return {name: _with_templates(item, template) for name, item in _named(fields).items()}


def filled_request(parsed: object, live: Callable[[Template], object]) -> dict[str, Any]:
    """The fields with their references' values. Raises ValueError."""
    fields = _named(p.mapping(_filled(parsed, live)))
    try:
        return dict(json.loads(json.dumps(fields, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise ValueError(f"it must be JSON data: {error}.") from None


def _named(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    for name in fields:
        if name in _SET_BY_THE_RUN:
            raise ValueError(f'"{name}" can\'t be set here. {_SET_BY_THE_RUN[name]}')
    return fields


def _with_templates(value: object, template: Callable[[str], Template], depth: int = 0) -> object:
    if depth > limits.NESTING:
        raise ValueError(f"it nests more than {limits.NESTING} deep. Flatten it.")
    if isinstance(value, Mapping):
        return {key: _with_templates(item, template, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(_with_templates(item, template, depth + 1) for item in value)
    if isinstance(value, str):
        return template(value)
    if value is None or isinstance(value, int | float):
        return value
    raise ValueError(f"it holds a {type(value).__name__}, which is no JSON. Put it in quotes.")


def _filled(parsed: object, live: Callable[[Template], object]) -> object:
    if isinstance(parsed, Template):
        return live(parsed)
    if isinstance(parsed, dict):
        return {key: _filled(item, live) for key, item in parsed.items()}
    if isinstance(parsed, tuple):
        return [_filled(item, live) for item in parsed]
    return parsed
