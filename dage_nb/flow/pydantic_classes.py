"""A pydantic class as the value of `expect`. It is used through its methods, with no import."""

import json
from collections.abc import Iterator
from typing import Any

from dage_nb.flow.phrases import one_line

_NO_CHECKS = ("serialization", "computed_fields")  # parts of a core schema


def is_model_class(value: object) -> bool:
    return isinstance(value, type) and hasattr(value, "model_json_schema")


def schema_of(model: Any) -> dict[str, Any]:
    """Raises ValueError."""
    try:
        return dict(model.model_json_schema())
    except Exception as error:
        cause = one_line(str(error).partition("\n")[0], 200)
        raise ValueError(f"the class {model.__name__} has no JSON Schema: {cause}") from None


def validators_of(model: Any) -> list[object]:
    """The user's functions with which the class, or one within it, checks more than its schema."""
    functions = (
        getattr(one, "__func__", one) for one in _functions_in(model.__pydantic_core_schema__)
    )
    return [one for one in functions if not _is_pydantics(one)]


def class_problem(model: Any, value: object) -> str | None:
    """Where and how the value fails the class, in one line."""
    try:
        model.model_validate_json(json.dumps(value))
    except ValueError as error:
        if not hasattr(error, "errors"):
            raise
        first = error.errors()[0]
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
        return f"at ${''.join(steps)}, {one_line(first['msg'], 200)}"
    return None


def _functions_in(schema: object) -> Iterator[object]:
    if isinstance(schema, dict):
        if callable(function := schema.get("function")):
            yield function
        schema = [part for key, part in schema.items() if key not in _NO_CHECKS]
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from _functions_in(part)


def _is_pydantics(function: object) -> bool:
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return module.startswith("pydantic")
