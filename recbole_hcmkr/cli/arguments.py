"""Argument types common to all commands, and the parser of run options."""

from collections.abc import Sequence
from pathlib import Path

import click

from recbole_hcmkr.errors import OptionError
from recbole_hcmkr.options.resolve import apply_config_files
from recbole_hcmkr.options.upstream import get_all_model_keys
from recbole_hcmkr.options.values import Options, parse_value, read_config_files
from recbole_hcmkr.runs.migrations.config_files import upgrade_config_file

_SHORT_FLAGS = {"-m": "--model", "-d": "--dataset"}  # as in RecBole's script
PATH = click.Path(path_type=Path, readable=False)
# RecBole has too many options to declare, so Click passes the undeclared ones to `parse_options`.
IGNORE_UNKNOWN_OPTIONS = {"ignore_unknown_options": True}
trust_option = click.option(
    "--trust_code", "--trust-code", is_flag=True, help="Allow importing the run's user-defined model."
)
run_option_arguments = click.argument(
    "option_arguments", nargs=-1, type=click.UNPROCESSED, metavar="[--KEY=VALUE]..."
)


def parse_options(arguments: Sequence[str]) -> Options:
    """Return the run options in `arguments` over their `--config_files`, without other models' keys."""
    return upgrade_config_file(apply_config_files(_parse_flags(arguments)))


def parse_option_layers(arguments: Sequence[str]) -> list[Options]:
    """Return the options of each file of `--config_files`, and last those of the other `arguments`."""
    flags = _parse_flags(arguments)
    return [*map(upgrade_config_file, read_config_files(flags.pop("config_files", None) or ())), flags]


def _parse_flags(arguments: Sequence[str]) -> Options:
    texts: dict[str, str] = {}
    tokens = [_SHORT_FLAGS.get(token, token) for token in arguments]
    while tokens:
        token = tokens.pop(0)
        if not token.startswith("--"):
            raise OptionError(f"Unexpected argument '{token}'. Write options as --key=value.")
        key, equals, text = token[2:].partition("=")
        model, dot, name = key.rpartition(".")  # a model prefix such as HCMKR-D keeps its hyphen
        if "-" in name and name not in get_all_model_keys():  # DiffRec has time-aware
            key = model + dot + name.replace("-", "_")
        if not equals:
            text = tokens.pop(0) if tokens and not tokens[0].startswith("--") else "true"
        if key == "config_files" and key in texts:
            text = f"{texts.pop(key)},{text}"
        if texts.setdefault(key, text) != text:
            raise OptionError(f"--{key} is set twice, to '{texts[key]}' and '{text}'.")
    return {key: parse_value(key, text) for key, text in texts.items()}


def require_exactly_one(**options: object) -> None:
    """Raise OptionError unless exactly one of `options` is set."""
    if sum(value not in (None, False) for value in options.values()) != 1:
        *first, last = (f"--{name}" for name in options)
        raise OptionError(f"Set exactly one of {', '.join(first)} and {last}.")


def split_names(text: str) -> list[str]:
    """Return the non-empty names in the comma-separated `text`."""
    return [name.strip() for name in text.split(",") if name.strip()]
