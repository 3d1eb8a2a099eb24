"""Merging the user's overrides with the defaults, and validating the result."""

import logging
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any

from recbole_hcmkr.errors import OptionError, format_suggestion
from recbole_hcmkr.options import upstream
from recbole_hcmkr.options.evaluation import reconcile_metrics, validate_metrics
from recbole_hcmkr.options.registry import (
    get_model_spec,
    get_run_defaults,
    load_model_class,
    normalize_model_name,
)
from recbole_hcmkr.options.schema import CommonSchema, RunOptions, read_options
from recbole_hcmkr.options.values import Options, merge_options, read_config_files, read_yaml

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "HCMKR"
RECBOLE_PROTOCOL_OPTIONS = {
    "protocol": "recbole",
    "refit": False,
    "test_from": None,
    "new_items": "model",
    "valid_users": None,
}
"""This package's own options, at the values that reproduce RecBole's behaviour."""
_PROTOCOL_INDEPENDENT_KEYS = ("checkpoint_dir", "eval_batch_size")
"""These change no metric, so they keep this package's defaults under protocol=recbole."""
_RENAMED_KEYS = {
    **dict.fromkeys(("neg_sampling", "training_neg_sample_num"), "train_neg_sample_args"),
    **dict.fromkeys(("eval_setting", "split_ratio"), "eval_args"),
}
"""Keys of RecBole 0.x and 1.0, and their replacements."""


def get_model_defaults(model: str | type, preset: str | None = None) -> Options:
    """Return the defaults of all options for `model` under `preset`."""
    return merge_options([get_run_defaults(), get_model_spec(model).get_preset_defaults(preset)])


def get_recbole_protocol_defaults(
    model: str | type, dataset: str | None, preset: str | None = None
) -> Options:
    """Return the defaults of all options under protocol=recbole, for `model` on `dataset`.

    A RecBole model or a subclass of one has RecBole's defaults. Other models have their own, under `preset`.
    """
    defaults, spec = get_model_defaults(model, preset), get_model_spec(model)
    model_defaults = spec.get_preset_defaults(preset)
    if family := upstream.get_upstream_family(model):
        builtin = get_model_spec(family).defaults
        model_defaults = (
            {key: value for key, value in builtin.items() if key not in get_run_defaults()}
            | upstream.read_property_file(f"model/{family}")
            | {key: spec.defaults[key] for key in _get_user_keys(model, family) & spec.defaults.keys()}
        )
    return merge_options(
        [
            defaults,
            get_run_defaults(),
            upstream.get_common_defaults(),
            upstream.get_data_defaults(model, dataset),
            RECBOLE_PROTOCOL_OPTIONS,
            model_defaults,
            {key: defaults[key] for key in _PROTOCOL_INDEPENDENT_KEYS},
        ]
    )


def _get_user_keys(model: str | type, family: str) -> set[str]:
    """Return the keys whose defaults a user's `model` or its YAML files set over those of `family`."""
    spec = get_model_spec(model)
    if ":" not in spec.name:
        return set()
    files = [read_yaml(path) for path in spec.files if path not in get_model_spec(family).files]
    attributes = [vars(base).get("defaults", {}) for base in load_model_class(model).__mro__]
    return set().union(*(file.get("defaults", file) for file in files), *attributes)


def resolve_options(overrides: Mapping[str, Any]) -> RunOptions:
    """Return all options of a run: `overrides`, over their `config_files`, over the defaults.

    Options that depend on the data remain `auto`. Raise OptionError for an unknown key or an invalid value.
    """
    overrides = apply_config_files(overrides)
    model = normalize_model_name(str(overrides.get("model") or DEFAULT_MODEL))
    if ":" in model:
        upstream.validate_model_type(model)
    if upstream.uses_recbole_protocol(overrides):
        defaults = get_recbole_protocol_defaults(model, overrides.get("dataset"), overrides.get("preset"))
    else:
        defaults = get_model_defaults(model, overrides.get("preset"))
    if "search" not in defaults:
        overrides.pop("search", None)  # the search space of a sweep
    values = merge_options([defaults, get_implied_options(overrides), overrides, {"model": model}])
    if values["dataset"] is None:
        raise OptionError("Name a data set, such as --dataset=ml-100k.")
    for key, value in values.items():
        if key not in defaults:
            raise OptionError(f"Unknown option '{key}' for {model}.{_format_key_hint(key, defaults)}")
        if isinstance(value, Path | date):
            values[key] = str(value)
    values = reconcile_metrics(values, overrides)
    validated = read_options(CommonSchema, values).model_dump()
    if schema := get_model_spec(model).load_schema():
        validated |= read_options(schema, values).model_dump()
    for key in values.keys() - validated.keys():
        _validate_type(key, values[key], defaults[key])
    options = RunOptions(values | validated | {"data_path": str(Path(values["data_path"]).expanduser())})
    upstream.validate_supported_options(options)
    validate_metrics(options)
    return options


def _format_key_hint(key: str, valid_keys: Iterable[str]) -> str:
    if key in _RENAMED_KEYS:
        return f" RecBole has replaced it with {_RENAMED_KEYS[key]}."
    if key in upstream.get_all_model_keys():
        return " It belongs to another model."
    return format_suggestion(key, valid_keys)


def _validate_type(key: str, value: Any, default: Any) -> None:
    """Raise OptionError unless `value` has the type of `default`. RecBole's models declare no types."""
    if default == "auto" and value != "auto":
        default = 0.0
    for types, description in (
        (bool, "true or false"),
        (int | float, "a number"),
        (list, "a list such as [64,32]"),
    ):
        if isinstance(default, types):
            if value is not None and not isinstance(value, types):
                raise OptionError(f"{key}={value}: should be {description}.")
            return


def apply_config_files(overrides: Mapping[str, Any]) -> Options:
    """Return `overrides` merged over the options in their `config_files`, without other models' keys."""
    overrides = dict(overrides)
    file_options = merge_options(read_config_files(overrides.pop("config_files", None) or ()))
    model = overrides.get("model") or file_options.get("model") or DEFAULT_MODEL
    return merge_options([drop_other_model_options(file_options, [str(model)]), overrides])


def drop_other_model_options(layer: Options, models: Iterable[str]) -> Options:
    """Return `layer` without the keys that only models other than `models` have, and log those keys."""
    if not layer:
        return layer
    names = [normalize_model_name(model) for model in models]
    defaults = merge_options(map(get_model_defaults, names))
    ignored = [key for key in layer if key not in defaults and key in upstream.get_all_model_keys()]
    if ignored:
        logger.warning("Options of other models, ignored for %s: %s.", ", ".join(names), ", ".join(ignored))
    return {key: value for key, value in layer.items() if key not in ignored}


def get_implied_options(overrides: Options) -> Options:
    """Return the defaults that `overrides` imply, such as `repeats=include` for `repeatable=true`."""
    options: Options = {}
    if isinstance(eval_args := overrides.get("eval_args"), dict) and eval_args.keys() - {"mode"}:
        options["test_from"] = None
    if overrides.get("repeatable") is True:
        options["repeats"] = "include"
    return options
