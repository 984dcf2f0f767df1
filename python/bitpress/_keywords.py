"""Turns keywords into the words of a command line, which checks their values."""

import json
import os
from collections.abc import Iterable, Mapping
from numbers import Number
from typing import Any

from bitpress._errors import UsageError

SWITCHES = {
    "asym",
    "bitnet",
    "compress",
    "dry_run",
    "overwrite",
    "quantize_adaln",
    "skip_prune",
    "skip_slide",
    "stream",
}
LISTS = {"ignore", "include", "options"}


def gather(arguments: dict[str, Any], shared: type) -> dict[str, Any]:
    """A call's keywords, from its locals() and the TypedDict of those that it shares."""
    for name in arguments["shared"].keys() - shared.__annotations__.keys():
        raise UsageError(f"there is no keyword `{name}`; keywords follow the command's flags")
    own = {name: value for name, value in arguments.items() if name not in ("model", "shared")}
    return {**own, **arguments["shared"]}


def as_flags(keyword: str, value: object) -> list[str]:
    flag = "--" + keyword.replace("_", "-")
    if value is None:
        return []
    if keyword in SWITCHES:
        if value not in (True, False):
            raise UsageError(f"`{keyword}` is True or False, not {value!r}")
        return [flag] if value else []
    if isinstance(value, str | bytes | os.PathLike):
        return [flag, os.fsdecode(value)]
    if isinstance(value, Number) and not isinstance(value, bool):
        return [flag, str(value)]
    if keyword == "layer_config" and isinstance(value, Mapping):
        return [flag, json.dumps(dict(value))]
    if keyword in LISTS and isinstance(value, Iterable):
        return [word for item in value for word in as_flags(keyword, item)]
    raise UsageError(f"`{keyword}` cannot be {value!r}")
