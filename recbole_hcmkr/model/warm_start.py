"""Transfer of a fitted model's parameters and buffers to the same model on another corpus."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from recbole_hcmkr.errors import OptionError

if TYPE_CHECKING:
    from recbole_hcmkr.model.scorers import HCMKRScorer

_BUILT_IN_ID_AXES = {
    "user_embedding": ("users",),
    "entity_embedding": ("linked_entities",),
    "relation_embedding": ("directed_relations",),
    "projection": (),
}


@torch.no_grad()
def transfer_weights(source: HCMKRScorer, target: HCMKRScorer, embedding_scale: float) -> None:
    """Copy the state of the fitted `source` to the untrained `target`, matching rows by id.

    The user and entity embeddings are multiplied by `embedding_scale`. A new id keeps its initial value
    in a subclass's tensors. Raises OptionError for a tensor that cannot be mapped.
    """
    model, name = target.model.train(), target.config["model"]
    tensors, declared_axes = model.state_dict(), {**_BUILT_IN_ID_AXES, **model.id_axes}
    if unmatched := tensors.keys() ^ source.model.state_dict().keys():
        raise OptionError(
            f"{name} cannot continue from earlier weights: only one fit has the tensor {min(unmatched)}. "
            "Register the same parameters and buffers on any data."
        )
    old_ids, new_ids = _list_ids(source), _list_ids(target)

    @cache
    def map_ids(kind: str) -> Tensor:
        old_indices = {key: index for index, key in enumerate(old_ids[kind])}
        return torch.tensor([old_indices.get(key, -1) for key in new_ids[kind]])

    def map_axis(key: str, axis: int, old_size: int, new_size: int) -> Tensor:
        """Return each new index's old index, or -1. An undeclared axis is identified by its two sizes."""
        kinds = [kind for kind in old_ids if (len(old_ids[kind]), len(new_ids[kind])) == (old_size, new_size)]
        may_be_plain = not kinds or new_size == model.options.embedding_size
        if key in declared_axes:
            declared = dict(enumerate(declared_axes[key])).get(axis)
            kinds, may_be_plain = [kind for kind in kinds if kind == declared], declared is None
        candidates = [map_ids(kind) for kind in kinds]
        if may_be_plain and old_size == new_size:
            candidates.append(torch.arange(new_size))
        if not candidates or not all(candidates[0].equal(other) for other in candidates):
            raise OptionError(
                f"{name} cannot continue from earlier weights: axis {axis} of {key} had size {old_size} and "
                f"has size {new_size}, which does not identify its ids. Declare each axis in the class, as "
                f"in id_axes = {{'{key}': ('items', None)}}, as one of {', '.join(old_ids)} or None."
            )
        return candidates[0]

    weights = model.weights()
    for table in (weights.users, weights.entities, weights.relations):
        table.mul_(0.1)  # a new node starts near zero, so that its neighbours determine its embedding
    for key, values in source.model.state_dict().items():
        tensor = tensors[key]
        values, is_known = values.to(tensor.device), tensor.new_ones((), dtype=torch.bool)
        for axis, sizes in enumerate(zip(values.shape, tensor.shape, strict=True)):
            indices = map_axis(key, axis, *sizes).to(tensor.device)
            values = values.index_select(axis, indices.clamp_min(0))
            is_known = is_known[..., None] & (indices >= 0)
        tensor.copy_(values.where(is_known, tensor))
    for table in (weights.users, weights.entities):
        table.mul_(embedding_scale)


def _list_ids(scorer: HCMKRScorer) -> dict[str, Sequence[Hashable]]:
    """Return, for each kind of axis, keys that identify its indices in any corpus."""
    corpus, dataset = scorer.dataset.corpus, scorer.dataset
    items = [("item", item) for item in corpus.item_ids]
    entities = [*items, *corpus.entity_ids[len(items) :]]
    relations = dataset.field2id_token[dataset.relation_field].tolist()
    return {
        "users": corpus.user_ids,
        "items": items,
        "entities": entities,
        "linked_entities": [entities[entity] for entity in scorer.model.triples.entities],
        "relations": relations,
        "directed_relations": [*relations, *(("inverse", relation) for relation in relations)],
    }
