"""Importing RecBole without scikit-learn, which takes a fifth of a short command's time."""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

_MODULE_NAME = "sklearn.metrics"
_IMPORTED_BY_RECBOLE = ("auc", "mean_absolute_error", "mean_squared_error")


def import_evaluator() -> None:
    """Import `recbole.evaluator` so that scikit-learn is loaded only when a metric calls it."""
    if _MODULE_NAME in sys.modules:
        return
    sys.modules[_MODULE_NAME] = stub = ModuleType(_MODULE_NAME)
    vars(stub).update({name: _make_lazy_function(name) for name in _IMPORTED_BY_RECBOLE})
    try:
        import_module("recbole.evaluator")
    finally:
        del sys.modules[_MODULE_NAME]


def _make_lazy_function(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: getattr(import_module(_MODULE_NAME), name)(*args, **kwargs)
