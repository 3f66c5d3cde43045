"""Pickles the values that travel, each as its own payload, so that a failure can name it."""

from typing import Any

from dage_nb.flow.phrases import one_line
from dage_nb.runtime.result import NodeFailure

LARGE_BYTES = 1 << 20  # a larger result stays on the workers


def pack(what: str, value: object) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(value)  # type: ignore[no-any-return]
    except Exception as error:
        raise NodeFailure(
            f"{what} can't be sent{_culprit(value)} ({_in_words(error)}). Make it in the node "
            "that uses it, or use `executor: local`"
        ) from None


def unpack(what: str, payload: Any) -> Any:
    """Rebuilds a value, or a list of them from a list of payloads. Raises NodeFailure."""
    import pickle

    if isinstance(payload, list):
        return [unpack(what, part) for part in payload]
    try:
        return pickle.loads(payload)
    except Exception as error:
        raise NodeFailure(
            f"{what} was sent, but can't be rebuilt ({_in_words(error)}). The workers and this "
            "machine need the same packages"
        ) from None


def _culprit(value: object) -> str:
    import inspect

    import cloudpickle

    if inspect.isfunction(value):
        around = inspect.getclosurevars(value)
        for name, inner in {**around.globals, **around.nonlocals}.items():
            try:
                cloudpickle.dumps(inner)
            except Exception:
                return f', since it reads "{name}"'
    return ""


def _in_words(error: Exception) -> str:
    return one_line(f"{type(error).__name__}: {error}", 160)
