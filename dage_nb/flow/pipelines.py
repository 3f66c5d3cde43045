"""Finds the pipelines and negations in a bash script, whose failures bash passes over."""

from collections.abc import Iterator
from typing import NamedTuple

from dage_nb.flow.shell import Token, command_lists

_CLOSERS = {"(": ")", "{": "}", "if": "fi", "case": "esac"}
_CLOSERS |= dict.fromkeys(("for", "select", "until", "while"), "done")
_SEPARATORS = {"\n", ";", ";;", ";&", ";;&", "&", "&&", "||", "do", "elif", "else", "then"}


class Span(NamedTuple):
    start: int
    end: int
    negation: bool  # a `!` with its command or pipeline. Otherwise a pipeline, less any `!`.
    substituted: bool  # it stands in a `$(…)`


class Outline(NamedTuple):
    spans: list[Span]  # none that runs in the background
    is_one_command: bool


def outline(script: str) -> Outline:
    """Gives no spans for source that is not valid bash, or that is not understood."""
    lists = command_lists(script)
    is_one_command = not "".join(token.syntax or " " for token in lists[0]).strip("\n").strip(" ")
    try:
        spans = [span for i, tokens in enumerate(lists) for span in _spans(tokens, i > 0)]
    except ValueError:
        spans = []
    return Outline(spans, is_one_command)


class _Pipeline:
    """The one that is being read, at one level of nesting."""

    def __init__(self, closer: str) -> None:
        self.closer = closer  # of the compound command that it stands in
        self.bang: int | None = None
        self.start: int | None = None
        self.end = 0
        self.is_piped = self.awaits_command = False

    def extend(self, token: Token) -> None:
        self.start = token.start if self.start is None else self.start
        self.end, self.awaits_command = token.end, False

    def spans(self, substituted: bool) -> Iterator[Span]:
        if self.awaits_command:
            raise ValueError("a pipe leads nowhere")
        if self.start is not None and self.bang is not None:
            yield Span(self.bang, self.end, True, substituted)
        if self.start is not None and self.is_piped:
            yield Span(self.start, self.end, False, substituted)


def _spans(tokens: list[Token], substituted: bool) -> Iterator[Span]:
    levels = [_Pipeline("")]
    for token in _with_long_operators(tokens):
        current, syntax = levels[-1], token.syntax
        if syntax in ("|", "|&"):
            current.is_piped = current.awaits_command = True
        elif syntax == "\n" and current.awaits_command:
            continue
        elif syntax in _SEPARATORS:
            yield from () if syntax == "&" else current.spans(substituted)
            levels[-1] = _Pipeline(current.closer)
        elif syntax in _CLOSERS:
            current.extend(token)
            levels.append(_Pipeline(_CLOSERS[syntax]))
        elif syntax and syntax == current.closer:
            yield from levels.pop().spans(substituted)
            levels[-1].extend(token)
        elif syntax in _CLOSERS.values() or syntax in ("coproc", "(("):
            raise ValueError(f"{syntax} is not expected")
        elif syntax == "!" and current.start is None:
            current.bang = token.start if current.bang is None else current.bang
        elif not syntax or current.start is not None:  # `time` stays before what it times
            current.extend(token)
    if len(levels) > 1:
        raise ValueError(f"{levels[-1].closer} is missing")
    yield from levels[0].spans(substituted)


def _with_long_operators(tokens: list[Token]) -> list[Token]:
    joined: list[Token] = []
    for token in tokens:
        pair = joined[-1].syntax + token.syntax if joined and joined[-1].end == token.start else ""
        if pair in ("&&", "||", "|&"):
            joined[-1] = Token(joined[-1].start, token.end, pair)
        else:
            joined.append(token)
    return joined
