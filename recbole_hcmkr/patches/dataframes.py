"""The pandas 2 behaviour that RecBole's Dataset classes depend on, for their own DataFrames only."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from recbole_hcmkr.patches.module_proxy import ModuleProxy, set_module_globals
from recbole_hcmkr.patches.removed_apis import restore_numpy_float


class _Column(pd.Series):
    _frame: pd.DataFrame

    @property
    def values(self) -> np.ndarray:
        # pandas 3 returns a read-only view, and RecBole makes tensors that share its memory.
        return self.to_numpy(copy=True)

    def agg(self, func: Any = None, *args: Any, **kwargs: Any) -> Any:
        # pandas 2 tried `func` on each cell first. pandas 3 passes it the column.
        if func is len:
            return self.map(len)
        return np.concatenate(self.tolist()) if func is np.concatenate else super().agg(func, *args, **kwargs)

    def fillna(self, value: Any, *, inplace: bool = False, **kwargs: Any) -> Any:
        # Under copy-on-write, frame[name].fillna(inplace=True) does not change the frame.
        filled = super().fillna(value, **kwargs)
        if inplace:
            self._frame[self.name] = filled
        return filled


class _Frame(pd.DataFrame):
    @property
    def _constructor(self) -> type[_Frame]:
        return _Frame

    def __getitem__(self, key: Any) -> Any:
        selection = super().__getitem__(key)
        if isinstance(selection, pd.Series):
            selection = _Column(selection)
            object.__setattr__(selection, "_frame", self)
        return selection


def _read_csv(*args: Any, **kwargs: Any) -> _Frame:
    frame = pd.read_csv(*args, **kwargs)
    return _Frame(frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), object)))


def patch_dataset_pandas() -> None:
    """Make RecBole's Dataset and its subclasses load the same data on pandas 3 as on pandas 2."""
    restore_numpy_float()
    warnings.filterwarnings("ignore", "The inplace keyword", module=r"recbole\.")  # deprecated in pandas 3.1
    overrides = {"read_csv": _read_csv, "merge": lambda *args, **kwargs: _Frame(pd.merge(*args, **kwargs))}
    set_module_globals("data.dataset.dataset", pd=ModuleProxy(pd, **overrides))
