"""Patches of RecBole's Config."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from recbole.config import Config
from recbole.utils import ModelType

from recbole_hcmkr.options.values import Options, parse_value
from recbole_hcmkr.patches.removed_apis import restore_dok_update, restore_numpy_float
from recbole_hcmkr.utils.device import choose_device

SUPPORTED_TYPES = (ModelType.GENERAL, ModelType.KNOWLEDGE, ModelType.TRADITIONAL)
_UPSTREAM_METHODS = dict(vars(Config))


class ConfigFixes:
    """Replacements for methods of RecBole's Config: a mixin for subclasses, and used by `patch_config`."""

    def compatibility_settings(self) -> None:
        restore_numpy_float()
        restore_dok_update()

    def _set_default_parameters(self: Config) -> None:
        directory = Path(self.final_config_dict["data_path"], self.dataset)
        _UPSTREAM_METHODS["_set_default_parameters"](self)
        if any(directory.glob("*.inter")):  # RecBole ignores data_path for the name ml-100k
            self.final_config_dict["data_path"] = str(directory)

    def _init_device(self: Config) -> None:
        # RecBole overwrites CUDA_VISIBLE_DEVICES and ignores use_gpu.
        options = self.final_config_dict
        if "local_rank" in options:
            return _UPSTREAM_METHODS["_init_device"](self)
        options.update(single_spec=True, local_rank=0, device=choose_device(options))


def patch_config(merge_defaults: Callable[[Config], Options], validate: Callable[[Config], None]) -> None:
    """Apply `ConfigFixes` to RecBole's Config, and make it parse strings without `eval`.

    `merge_defaults` returns the final options of a model of the `SUPPORTED_TYPES`. `validate` is called
    once a Config has parsed `train_neg_sample_args`.
    """

    def get_final_options(config: Config) -> Options:
        is_supported = config.internal_config_dict["MODEL_TYPE"] in SUPPORTED_TYPES
        return (merge_defaults if is_supported else _UPSTREAM_METHODS["_get_final_config_dict"])(config)

    def set_negative_sampling(config: Config) -> None:
        _UPSTREAM_METHODS["_set_train_neg_sample_args"](config)
        validate(config)

    for name, method in vars(ConfigFixes).items():
        if callable(method):
            setattr(Config, name, method)
    Config._convert_config_dict = _parse_strings
    Config._get_final_config_dict = get_final_options
    Config._set_train_neg_sample_args = set_negative_sampling
    ConfigFixes().compatibility_settings()


def _parse_strings(config: Config, options: Options) -> Options:
    return {key: _parse_string(key, value) for key, value in options.items()}


def _parse_string(key: str, text: Any) -> Any:
    if not (isinstance(text, str) and text):
        return text
    value = parse_value(key, text)
    is_tuple = value == text and text.startswith("(") and not key.endswith("interval")
    return parse_value(key, f"[{text[1:-1]}]") if is_tuple else value
