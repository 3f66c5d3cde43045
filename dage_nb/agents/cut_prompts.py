"""Notices a server that drops part of a long prompt, as Ollama does with no error.

The only sign is its count of input tokens. That is compared with a count which is too low for any
tokenizer, so that a whole prompt is never taken for a cut one.
"""

import re

from dage_nb.agents.protocol import AgentError, Request

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
_MARKS = re.escape('!"#$%&()*+,-./:;<=>?@[\\]^_`{|}~')
# A word, three digits, or four characters of a script without spaces. Punctuation is left out.
_PIECE = re.compile(rf"[^\s\d{_MARKS}{_UNSPACED}]+|\d{{1,3}}|[{_UNSPACED}]{{1,4}}")
_MARGIN = 0.8
# The smallest context keeps more than this. A lower count comes from a proxy that makes one up.
_LEAST_REAL_COUNT = 250


def fewest_tokens(text: str) -> int:
    return _PIECE.subn("", text)[1]


def require_whole_question(who: str, request: Request, counted: int) -> None:
    """For a plain call. Raises AgentError."""
    if counted >= _LEAST_REAL_COUNT:
        require_whole_prompt(who, counted, fewest_tokens(f"{request.system}\n{request.prompt}"))


def require_whole_prompt(who: str, counted: int, fewest: int) -> None:
    """`counted` includes the tokens that came from a cache. Raises AgentError."""
    if _LEAST_REAL_COUNT <= counted < fewest * _MARGIN:
        raise AgentError(
            f"{who} read only {counted:,} tokens of a prompt that has at least {fewest:,}, so its "
            "server cut it. Give the model a longer context, in Ollama by starting the server with "
            "a larger OLLAMA_CONTEXT_LENGTH, or shorten the prompt"
        )
