"""Patches of RecBole's `data_preparation` and data loaders."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from recbole.config import Config
from recbole.data.dataloader import FullSortEvalDataLoader, KnowledgeBasedDataLoader
from recbole.data.dataset import Dataset
from recbole.data.utils import create_samplers, load_split_dataloaders

from recbole_hcmkr.patches.config import SUPPORTED_TYPES
from recbole_hcmkr.patches.module_proxy import set_module_globals

_upstream_loader_init = FullSortEvalDataLoader.__init__


def patch_data_loading(on_split: Callable[[Config, Dataset], None]) -> None:
    """Fix the data loaders, and call `on_split` with the train split before the batch size is read."""

    def create_samplers_after_hook(config: Config, dataset: Dataset, splits: list[Dataset]) -> Any:
        on_split(config, splits[0])
        return create_samplers(config, dataset, splits)

    set_module_globals("data.utils", create_samplers=create_samplers_after_hook)
    set_module_globals("data.utils", load_split_dataloaders=_load_cached_loaders)
    KnowledgeBasedDataLoader.dataset = property(lambda loader: loader._dataset)  # every other loader has it
    FullSortEvalDataLoader.__init__ = _init_with_all_histories


def _load_cached_loaders(config: Config) -> Any:
    # RecBole loads any pickle that an earlier run left, even without save_dataloaders.
    return None if config["MODEL_TYPE"] in SUPPORTED_TYPES else load_split_dataloaders(config)


def _init_with_all_histories(
    self: FullSortEvalDataLoader, config: Config, dataset: Dataset, sampler: Any, shuffle: bool = False
) -> None:
    # RecBole stores no history for a user without held-out rows, so full_sort_topk fails.
    _upstream_loader_init(self, config, dataset, sampler, shuffle)
    if not self.is_sequential:
        for user in np.flatnonzero(self.uid2items_num == 0):
            self.uid2history_item[user] = torch.tensor(list(sampler.used_ids[user]), dtype=torch.int64)
