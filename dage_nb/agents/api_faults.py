"""Turns pydantic-ai's errors into ones that name the cause and the fix. Needs the `api` extra."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from pydantic_ai.exceptions import AgentRunError, ModelAPIError, ModelHTTPError, UserError

from dage_nb.agents.protocol import AgentError
from dage_nb.agents.wording import api_fault, brief, error_message, unreachable


class Advice(NamedTuple):
    """What an error calls the model, and the variables that it tells the user to check."""

    who: str
    key_variable: str
    url_variable: str


@contextlib.contextmanager
def as_agent_errors(advice: Advice) -> Iterator[None]:
    who = advice.who
    try:
        yield
    except ModelHTTPError as error:
        cause, key_fix = error_message(error.body), f"Check {advice.key_variable}."
        raise api_fault(who, cause, error.status_code, key_fix=key_fix) from error
    except ModelAPIError as error:  # no connection, or an error in the middle of a reply
        raise _own_cause(error) or unreachable(who, error, advice.url_variable) from error
    except (AgentRunError, UserError) as error:
        raise AgentError(f"{who} failed: {brief(error.message)}") from error


def _own_cause(error: BaseException | None) -> AgentError | None:
    """An error of the pooled client's, which an SDK takes for a failed connection."""
    while error is not None and not isinstance(error, AgentError):
        error = error.__cause__
    return error
