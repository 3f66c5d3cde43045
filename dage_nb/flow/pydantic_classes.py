"""A pydantic class as the value of `expect`. It is used through its methods, with no import."""

import json
from typing import Any

from dage_nb.flow.phrases import one_line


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
    """The functions with which the class checks more than its schema says."""
    found = model.__pydantic_decorators__
    decorators = (*found.field_validators.values(), *found.model_validators.values())
    return [getattr(one.func, "__func__", one.func) for one in decorators]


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
