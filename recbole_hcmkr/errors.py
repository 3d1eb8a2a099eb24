"""The errors that users can fix, and helpers for their messages. The CLI prints them without a traceback."""

import re
import shlex
import sys
from collections.abc import Iterable
from difflib import get_close_matches


class HCMKRError(Exception):
    """Base class of this package's errors. The message states the location, the problem and the fix."""


class OptionError(HCMKRError, ValueError):
    """An option or a model name is unknown, or a value is out of range."""


class DataError(HCMKRError, ValueError):
    """A data set cannot be found, downloaded or read."""


class RunError(HCMKRError):
    """A run directory is missing, in use, damaged or unfinished."""


class TrainingError(HCMKRError):
    """A loss, a weight or a score is invalid."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation. torch's allocators raise a RuntimeError."""
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and bool(re.search("out of memory|allocate memory", str(error)))
    )


def quote_argument(argument: object) -> str:
    """Quote `argument` for this platform's shell, for a command that a message suggests."""
    text = str(argument)
    if sys.platform != "win32":
        return shlex.quote(text)
    # cmd.exe does not know single quotes. Double quotes work there and in PowerShell.
    if re.fullmatch(r"[\w.:\\/-]+", text):
        return text
    return '"' + re.sub(r"(\\+)$", r"\1\1", text).replace('"', '""') + '"'


def truncate_text(value: object, max_length: int = 60) -> str:
    """Return `value` as one line of at most `max_length` characters, for quoting in a message."""
    text = re.sub(r"[\x00-\x1f]", " ", str(value)[: max_length + 1])
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def format_suggestion(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the name in `known` that is closest to `word`, or an empty string."""
    names = {name.casefold(): name for name in known}
    matches = get_close_matches(word.casefold(), names, n=1)
    return f" Did you mean '{names[matches[0]]}'?" if matches else ""
