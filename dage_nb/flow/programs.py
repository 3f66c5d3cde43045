"""A Python node's code or function, compiled once and ready to call."""

import ast
from collections.abc import Callable, Hashable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from msgspec import Struct

RESULT = "__dage_value__"  # receives the value of the last expression
GIVEN_NAMES = ("inputs", "vars")
_CO_COROUTINE = 0x80

# Whether it awaits, and its parameters without and with a default.
_Signature = tuple[bool, tuple[str, ...], tuple[str, ...]]
_signatures: dict[Hashable, _Signature] = {}  # a loop that adds closures shares their code


class Program(Struct, frozen=True):
    source: str
    awaits: bool
    code: CodeType | None = None
    function: Callable[..., Any] | None = None
    parameters: tuple[str, ...] = ()  # those of the function that have no default
    optional_parameters: tuple[str, ...] = ()


def compile_program(code: object) -> Program:
    if isinstance(code, str):
        return _from_source(code)
    if callable(code):
        return _from_function(code)
    raise ValueError("Python code or a function was expected.")


@lru_cache(maxsize=1024)
def _from_source(source: str) -> Program:
    filename = f"<dage node {hash(source) & 0xFFFFFFFF:08x}>"
    try:
        tree = ast.parse(source, filename)
        if tree.body and isinstance(last := tree.body[-1], ast.Expr):
            target = ast.copy_location(ast.Name(RESULT, ast.Store()), last)
            tree.body[-1] = ast.copy_location(ast.Assign([target], last.value), last)
        code = compile(tree, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError as error:
        raise ValueError(f"line {error.lineno}: {error.msg}.{_hint(error)}") from None
    except (RecursionError, MemoryError):
        raise ValueError("it nests too deeply for Python to compile.") from None
    return Program(source, bool(code.co_flags & _CO_COROUTINE), code)


def _hint(error: SyntaxError) -> str:
    line = (error.text or "").strip()
    if "${" in line:
        return " Python needs no ${...}: each dependency is a variable."
    if line.startswith(("!", "%")):
        return " IPython's ! and % don't work in a node; use a --shell node for commands."
    if "'return' outside" in error.msg:
        return " A node's value is its last expression."
    return ""


def _from_function(function: Callable[..., Any]) -> Program:
    if type(function) is FunctionType and not function.__dict__:  # no decorator has wrapped it
        defaults = (len(function.__defaults__ or ()), *(function.__kwdefaults__ or ()))
        key: Hashable = (function.__code__, defaults)
        if key not in _signatures:
            _signatures[key] = _signature(function)
        awaits, required, optional = _signatures[key]
    else:
        awaits, required, optional = _signature(function)
    source = f"{getattr(function, '__name__', 'function')}({', '.join(required)})"
    return Program(source, awaits, None, function, required, optional)


def _signature(function: Callable[..., Any]) -> _Signature:
    import inspect

    named = [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    ]
    required = tuple(one.name for one in named if one.default is one.empty)
    optional = tuple(one.name for one in named if one.default is not one.empty)
    return inspect.iscoroutinefunction(function), required, optional
