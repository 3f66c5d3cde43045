"""What an attempt that ran to its end must still pass."""

import json
import re
from typing import Any

from dage_nb.flow.phrases import one_line
from dage_nb.flow.values import as_text, find_json
from dage_nb.runtime.globs import matching_files
from dage_nb.runtime.job import Job
from dage_nb.runtime.references import Resolver, whole_output
from dage_nb.runtime.result import NO_VALUE, Result

_VERDICT = re.compile(
    r"""(?:(?<![a-z])GATE_|(?<![a-z])VERDICT[*_`"' ]*+[:=][\s*_`"']*+)(?P<word>[a-z]+)""",
    re.IGNORECASE,
)
# A pass counts only as a statement of its own: not "no VERDICT: PASS yet", nor "PASS or FAIL".
_BEFORE_A_PASS = re.compile(r"""(?:^|[.!:,{]|\b(?:final|overall|my))[\W_]*$""", re.IGNORECASE)
_AFTER_A_PASS = re.compile(r"""[*_`"' \t\r]*(?:$|[-–—.!,;:(}✅✓✔])""")
_HEDGE = re.compile(r"\b(?:if|unless|not|once|until|provided|but|cannot|can't)\b", re.IGNORECASE)


def check(job: Job, resolver: Resolver, result: Result) -> Result:
    node = job.node
    if node.outputs:
        patterns = resolver.render_all(node.outputs)
        missing = [one for one in patterns if not matching_files(resolver.root, [one])]
        if missing == patterns:
            return result.fail(
                f"it left none of its outputs: {', '.join(missing)}", repairable=True
            )
        if missing:
            job.run.warn(f'"{job.name}" left no file for {", ".join(missing)}.', job.name)
    if node.output == "json" and (problem := _parse(job, result)):
        return result.fail(problem, repairable=True)
    if node.role == "gate" and node.kind.calls_model:
        passed = verdict(whole_output(job, result))
        if passed is None:
            return result.fail("it gave no clear verdict, such as VERDICT: PASS")
        if not passed:
            result.refused = True
            return result.fail(
                f"its verdict is no pass: {one_line(result.output[-200:])}", repairable=True
            )
    return result


def verdict(answer: str) -> bool | None:
    """Whether the answer's last verdict is a pass. None, if that is not clear."""
    stated = _json_verdict(answer)
    return _text_verdict(answer) if stated is None else stated


def _json_verdict(answer: str) -> bool | None:
    """The verdict of an answer that is one JSON object, with nothing after it but a pass."""
    text = re.sub(r"\A```\w*\s*", "", answer.strip())
    try:
        value, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return None
    rest = text[end:].strip("` \n")
    if not isinstance(value, dict) or (rest and not _text_verdict(rest)):
        return None
    said = [str(value[key]).lower() for key in ("verdict", "pass", "continue") if key in value]
    return all(word in ("pass", "passed", "true") for word in said) if said else None


def _text_verdict(answer: str) -> bool | None:
    passes = ("PASS", "PASSED")
    found = [
        match
        for match in _VERDICT.finditer(answer)
        if not match[0].upper().startswith("GATE_") or match[0] in ("GATE_PASS", "GATE_FAIL")
    ]
    if not found:
        return None
    last = found[-1]
    if last["word"].upper() not in passes:
        return False
    before = answer[: last.start()].rpartition("\n")[2][-300:]
    after = answer[last.end() :].partition("\n")[0]
    sentence = re.split(r"[.!]\s", before)[-1]
    hedged = _HEDGE.search(sentence) or _HEDGE.match(after.lstrip("*_`\"' ,;(-–—"))
    return (
        True
        if _BEFORE_A_PASS.search(before) and _AFTER_A_PASS.match(after) and not hedged
        else None
    )


def schema_problem(schema: Any, value: object) -> str | None:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # An empty registry, or a $ref would be fetched from the network.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    try:
        error = best_match(validator.iter_errors(value))  # type: ignore[arg-type]
    except Unresolvable as unresolved:
        return f"the schema's $ref {unresolved.ref} is not within it"
    return f"at {error.json_path}, {one_line(error.message, 200)}" if error else None


def _parse(job: Job, result: Result) -> str | None:
    try:
        if result.value is NO_VALUE or result.value is None or isinstance(result.value, str):
            plain = result.value = find_json(whole_output(job, result))
        else:
            plain = json.loads(as_text(result.value))
    except ValueError as error:
        return f"its output is not JSON: {error}"
    problem = schema_problem(job.node.expect, plain) if job.node.expect is not None else None
    return problem and f"its output fails `expect`: {problem}"
