"""Whether a reply is whole, by the reason that its server gives for its end."""

from dage_nb.agents.protocol import AgentError

# In lower case. A server is free to make up others, and none of those is taken for a good one.
_WHOLE = {"stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete", "completed"}
_WHOLE |= {"tool_call", "tool_calls", "tool_use", "function_call"}
_AT_A_LIMIT = {"length", "max_tokens", "model_length"}
_WORTH_ANOTHER_TRY = {"abort", "error", "network_error", "insufficient_system_resource"}


def is_cut_off(who: str, ending: str | None) -> bool:
    """Whether it ended at a limit of tokens, and not whole. Raises AgentError for any other end."""
    if not ending:
        raise AgentError(f"{who} failed: its reply broke off, with no finish reason", passing=True)
    word = ending.lower()
    if word not in _WHOLE and word not in _AT_A_LIMIT:
        raise AgentError(f"{who} stopped early: {ending}", passing=word in _WORTH_ANOTHER_TRY)
    return word in _AT_A_LIMIT
