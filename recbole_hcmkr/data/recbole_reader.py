"""A corpus from RecBole's own Dataset, with the same pairs as in `run_recbole`."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from recbole.data.dataset import Dataset, KnowledgeBasedDataset

from recbole_hcmkr.data.atomic_graph import Graph
from recbole_hcmkr.data.atomic_source import AtomicSource
from recbole_hcmkr.data.corpus import Corpus
from recbole_hcmkr.data.reader_config import ReaderConfig
from recbole_hcmkr.errors import DataError, is_out_of_memory
from recbole_hcmkr.options.evaluation import PHASES, get_eval_mode, is_labelled
from recbole_hcmkr.patches.dataframes import patch_dataset_pandas


def read_with_recbole(directory: Path, config: ReaderConfig) -> Corpus:
    """Return the dataset that RecBole reads and splits with `config.for_recbole`, or raise DataError."""
    source, options = AtomicSource(directory, config), copy.deepcopy(config.for_recbole or {})
    has_graph = source.get_path("kg").exists() and not config.find_option_excluding_graph()
    dataset_class = KnowledgeBasedDataset if options["knowledge_aware"] and has_graph else Dataset
    for suffix, names in (options["load_col"] or {}).items():
        options["load_col"][suffix] = "*" if "*" in names else names
    # Dataset only looks up keys in its Config, which returns None for a missing key.
    recbole_config = defaultdict(
        lambda: None, options | {"dataset": directory.name, "data_path": str(directory)}
    )
    patch_dataset_pandas()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(options["seed"])
            train, valid, test = dataset_class(recbole_config).build()
    except Exception as error:  # RecBole raises arbitrary exception types for an invalid file
        if is_out_of_memory(error):
            raise
        raise DataError(
            f"RecBole's own reader failed on {directory}, with {type(error).__name__}: {error} "
            "Without --protocol=recbole, an error in a file is reported with its line number."
        ) from None
    if not len(train):
        raise DataError(f"RecBole's filters leave no interaction of {directory} to train on.")
    corpus = convert_recbole_datasets([train, valid, test], options, options["draws_negatives"])
    source.notes += filter(None, [get_threshold_warning(options)])
    return replace(corpus, item_titles=source.read_titles("item", corpus.item_ids), notes=source.notes)


def get_threshold_warning(options: Mapping[str, Any]) -> str | None:
    """Return a warning if `options` set a `threshold` that RecBole does not filter by."""
    if not options["threshold"] or is_labelled(options):
        return None
    return (
        "In RecBole, threshold only makes labels, and a ranking counts every row as positive. "
        "To drop the rows below it, use val_interval."
    )


def convert_recbole_datasets(
    datasets: Sequence[Dataset], options: Mapping[str, Any], draws_negatives: bool
) -> Corpus:
    """Return the corpus with the pairs, graph and indices of `datasets`, a prefix of `Dataset.build()`.

    `options` must have `eval_args`. If training `draws_negatives`, RecBole overwrites the training labels.
    """
    train = datasets[0]

    def concat_field(name: str, dtype: type) -> np.ndarray:
        return np.concatenate([dataset.inter_feat[name].numpy() for dataset in datasets]).astype(dtype)

    users, items = concat_field(train.uid_field, np.int32), concat_field(train.iid_field, np.int32)
    splits = np.repeat(np.arange(len(datasets), dtype=np.int8), list(map(len, datasets)))
    events: dict[str, Any] = {"user_indices": users, "item_indices": items, "splits": splits}
    if is_time_split := options["eval_args"]["order"] == "TO" and train.time_field in train.inter_feat:
        events["timestamps"] = concat_field(train.time_field, np.float64)
    uses_labels = np.array(
        [not draws_negatives, *(get_eval_mode(options, phase) == "labeled" for phase in PHASES)]
    )
    if uses_labels.any() and train.label_field in train.inter_feat:
        is_positive = (concat_field(train.label_field, np.float32) > 0) | ~uses_labels[splits]
        events["stored_weights"] = is_positive.astype(np.float32)
    order = np.lexsort((events.get("timestamps", splits), items, users))
    user_ids, item_ids = (train.field2id_token[name].tolist() for name in (train.uid_field, train.iid_field))
    graph = _convert_graph(train) if isinstance(train, KnowledgeBasedDataset) else Graph.from_items(item_ids)
    events = {name: array[order] for name, array in events.items()}
    return Corpus(user_ids, item_ids, is_time_split=is_time_split, **graph._asdict(), **events)


def _convert_graph(dataset: KnowledgeBasedDataset) -> Graph:
    """Return the graph without the reversed triples and [UI-Relation], which `CorpusDataset` adds again."""
    relation_ids = dataset.field2id_token[dataset.relation_field][:-1].tolist()
    triples = np.stack([dataset.head_entities, dataset.relations, dataset.tail_entities], axis=1)
    if dataset.kg_reverse_r:
        relation_ids, triples = relation_ids[: len(relation_ids) // 2 + 1], triples[: len(triples) // 2]
    entity_ids = dataset.field2id_token[dataset.entity_field].tolist()
    return Graph(entity_ids, relation_ids, np.unique(triples, axis=0).astype(np.int32), np.empty(0))
