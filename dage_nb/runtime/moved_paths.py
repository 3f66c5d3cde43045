"""Points the workspace's absolute path into the copy that a gate judges."""

import re
from pathlib import PurePath
from types import CodeType
from typing import TypeVar, cast

from dage_nb.runtime.job import Job

_T = TypeVar("_T")


def in_copy(job: Job, value: _T) -> _T:
    """Text, a path or compiled code, with the copy's path. Any other value stays as it is."""
    if isinstance(value, CodeType):
        return cast(_T, value.replace(co_consts=in_copy(job, value.co_consts)))
    if type(value) in (tuple, list):
        items = cast("list[object]", value)
        return cast(_T, type(items)(in_copy(job, item) for item in items))
    if isinstance(value, PurePath):
        return cast(_T, type(value)(in_copy(job, str(value))))
    if not isinstance(value, str) or str(job.run.root) not in value:
        return value
    copy, workspace = (re.escape(str(root)) for root in (job.root, job.run.root))
    either = rf"(?<![\w./-])(?:{copy}|{workspace}(?!/\.dage/))(?![\w.-])"
    return cast(_T, re.sub(either, lambda _: str(job.root), value))
