"""Patching a library for one of RecBole's modules only."""

from importlib import import_module
from types import ModuleType
from typing import Any


class ModuleProxy:
    """A view of `module` in which `overrides` replace some attributes. The module itself is unchanged."""

    def __init__(self, module: ModuleType, **overrides: object) -> None:
        self._module = module
        vars(self).update(overrides)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def set_module_globals(module_name: str, **values: object) -> None:
    """Import `recbole.<module_name>` and assign `values` to its global variables."""
    vars(import_module(f"recbole.{module_name}")).update(values)
