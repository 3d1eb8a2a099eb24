"""Replacements for the APIs that RecBole uses and that NumPy, SciPy, hyperopt or Ray Tune have removed."""

from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp

from recbole_hcmkr.patches.module_proxy import ModuleProxy, set_module_globals


def restore_numpy_float() -> None:
    """Define `np.float`. RecBole's own shim reads `np.float_`, which NumPy 2 removed."""
    vars(np).setdefault("float", np.float64)


def restore_dok_update() -> None:
    """Define `dok_matrix._update`, which SciPy 1.13 removed."""
    if not hasattr(sp.dok_matrix, "_update"):
        sp.dok_matrix._update = lambda matrix, entries: matrix._dict.update(entries)


def patch_tuning() -> None:
    """Make HyperTuning work with current hyperopt and NumPy, and hide the test metrics from Ray Tune."""
    random = SimpleNamespace(RandomState=np.random.default_rng)  # hyperopt requires a Generator
    set_module_globals("trainer.hyper_tuning", np=ModuleProxy(np, random=random, str=np.str_))
    # RecBole reports test metrics, through an API that Tune has removed. Tune still gets the return value.
    set_module_globals("quick_start.quick_start", tune=SimpleNamespace(report=lambda **test_metrics: None))
