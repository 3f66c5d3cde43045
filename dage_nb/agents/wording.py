"""What every back end says alike: to its model, and about tool calls and faults."""

import contextlib
import json
import re

from dage_nb.agents.protocol import AgentError, Request
from dage_nb.flow.phrases import one_line

_MAIN_ARGUMENTS = (
    "command",
    "file_path",
    "filePath",
    "pattern",
    "path",
    "url",
    "query",
    "description",
)
_STATUS = re.compile(r"(?:status(?:[ _]code)?|HTTP|API Error|\"code\")\W{1,3}([45]\d\d)\b", re.I)
_BAD_KEY = re.compile(
    r"(?:invalid|incorrect|missing).{1,4}api.key|not logged in|unauthorized", re.I
)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance is too low|no credits remaining", re.I)
_OF_THE_PROMPT = re.compile(r"moderation|flagged|content.(?:policy|filter)", re.I)
_PASSING = re.compile(
    r"rate.?limit|too many requests|overloaded|high demand|internal server error|timed? ?out"
    r"|unavailable|disconnected|connection (?:error|reset|closed|lost)|ECONNRESET",
    re.I,
)
_CONFINED = "Writes outside your workspace may be denied. Use $TMPDIR, and not /tmp."


def instructions(request: Request, *, can_write_notes: bool = True) -> str:
    """Goes with the back end's own system prompt."""
    parts = [
        request.system,
        "You are one step of an automated workflow. Nobody can answer questions.",
        "This step is read-only: change nothing in the workspace." if request.read_only else "",
        _CONFINED if request.confinement and not request.read_only else "",
        "Your last message is passed to the later steps as your output, so make it complete.",
    ]
    if can_write_notes:
        parts.append(
            f"To pass on something else, write it to your notes file, {request.notes}. It then "
            "replaces your last message, so it must hold any verdict or format that was asked for."
        )
    return "\n\n".join(filter(None, parts))


def brief(text: str, width: int = 400) -> str:
    """One line of what a program said, which may hold a secret that is yet to be redacted."""
    return one_line(text, width, whole_words=True)


def main_argument(arguments: object) -> str:
    if isinstance(arguments, dict):
        for key in _MAIN_ARGUMENTS:
            if isinstance(arguments.get(key), str):
                return brief(arguments[key])
    return brief(json.dumps(arguments, ensure_ascii=False)) if arguments else ""


def api_fault(who: str, message: str, status: int | None = None, *, key_fix: str) -> AgentError:
    """Most programs give the HTTP status only in their message, and some not even there."""
    if status is None and (found := _STATUS.search(message)):
        status = int(found[1])
    cause = brief(message)
    if status and str(status) not in cause:
        cause = f"HTTP {status}: {cause}"
    if status == 401 or _BAD_KEY.search(message):
        return AgentError(
            f"{who} failed: {cause.rstrip('.')}. {key_fix}", fatal=True, status=status
        )
    if status in (402, 404) or is_out_of_credit(message):
        return AgentError(f"{who} failed: {cause}", fatal=True, status=status)
    if status == 429 and is_too_large(message):
        return AgentError(f"{who} failed: {cause}", status=status)
    passing = status in (408, 429) or status >= 500 if status else bool(_PASSING.search(message))
    is_barred = status == 403 and not _OF_THE_PROMPT.search(message)
    return AgentError(f"{who} failed: {cause}", passing=passing, fatal=is_barred, status=status)


def is_out_of_credit(message: str) -> bool:
    """OpenAI says so with a 429, which no waiting will mend."""
    return bool(_NO_CREDIT.search(message))


def is_too_large(message: str) -> bool:
    """OpenAI also gives a 429 to one request that is over the limit of tokens for a minute."""
    return "request too large" in message.lower()


def unreachable(who: str, error: Exception, url_variable: str) -> AgentError:
    """The fault of a request that lost its connection or, like any other then, got none."""
    cause = brief(str(error) or type(error).__name__).rstrip(".")
    link: BaseException | None = error
    while link and type(link).__name__ not in ("ConnectError", "ConnectTimeout"):
        link = link.__cause__  # each SDK wraps the error of its own HTTP library
    message = f"{who} failed: {cause} (see {url_variable})"
    return AgentError(message, passing=True, fatal=link is not None)


def error_message(body: object) -> str:
    """The message in the body of an HTTP error, which may be JSON."""
    if isinstance(body, str):
        with contextlib.suppress(ValueError, RecursionError):
            body = json.loads(body)
    match body:
        case {"code": "insufficient_quota", "message": str(message)} | {
            "error": {"code": "insufficient_quota", "message": str(message)}
        }:
            return f"insufficient_quota: {message}"
        case {"error": {"message": str(message)} | str(message)} | {"message": str(message)}:
            return message
    return str(body)


def well_formed(text: str) -> str:
    """Replaces a lone surrogate, as from an undecodable file name, which JSON can't carry."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def denied(who: str, action: str) -> AgentError:
    return AgentError(f"{who} was denied a write: {brief(action)}")
