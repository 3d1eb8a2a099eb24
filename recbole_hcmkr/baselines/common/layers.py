"""Faster replacements for the layers that dominate the run time of RecBole's models."""

from typing import Any

import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.model.abstract_recommender import AbstractRecommender, KnowledgeRecommender
from recbole.model.loss import EmbLoss
from torch import Tensor, nn

from recbole_hcmkr.ops.dense import project_rows
from recbole_hcmkr.ops.masks import apply_dropout


class _Embedding(nn.Embedding):
    def forward(self, ids: Tensor) -> Tensor:
        if not ids.is_cpu:
            return super().forward(ids)
        # On a CPU the gradient of index_select takes a seventh of the time of an embedding's.
        return self.weight.index_select(0, ids.flatten()).view(*ids.shape, self.embedding_dim)


class _Dropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        return apply_dropout(values, self.p) if self.training else values


class _Norm(torch.autograd.Function):
    """The L2 norm. torch's backward function takes three passes over the tensor."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        norm = torch.linalg.vector_norm(values)
        ctx.save_for_backward(values, norm)
        return norm

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        values, norm = ctx.saved_tensors
        return values * (grad / norm).where(norm > 0, 0)


class _EmbLoss(EmbLoss):
    def forward(self, *embeddings: Tensor, require_pow: bool = False) -> Tensor:
        if require_pow or self.norm != 2:
            return super().forward(*embeddings, require_pow=require_pow)
        return torch.stack([_Norm.apply(rows) for rows in embeddings]).sum(0, True) / len(embeddings[-1])


class FastLayers:
    """A mixin that precedes a RecBole model among the bases and replaces its layers."""

    def __init__(self: AbstractRecommender, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)  # type: ignore[call-arg]
        for parent in list(self.modules()):
            for name, layer in parent.named_children():
                if type(layer) is nn.Embedding:
                    setattr(parent, name, _Embedding.from_pretrained(layer.weight.data, freeze=False))
                elif type(layer) is nn.Dropout:
                    setattr(parent, name, _Dropout(layer.p))
                elif type(layer) is EmbLoss:
                    setattr(parent, name, _EmbLoss(layer.norm))


def get_block_rows(width: int, device: torch.device) -> int:
    """Return how many rows of `width` elements to process at once: on a CPU, as many as fit its caches."""
    element_count = 2**18 * torch.get_num_threads() if device.type == "cpu" else 2**26
    return max(1, element_count // width)


def has_user_override(model: nn.Module, *methods: str) -> bool:
    """Return whether a user-defined subclass overrides one of `methods`, which rules out a fast path."""
    modules = (getattr(type(model), name).__module__ for name in methods if hasattr(type(model), name))
    return any(module.partition(".")[0] not in ("recbole", "recbole_hcmkr") for module in modules)


class GroupedTransR:
    """A mixin that computes one product per relation. RecBole copies a d × d matrix for every triple.

    The triples are returned sorted by relation. The losses are means, so they do not depend on the order.
    """

    def _get_kg_embedding(
        self: KnowledgeRecommender, heads: Tensor, relations: Tensor, tails: Tensor, negatives: Tensor
    ) -> tuple[Tensor, ...]:
        relations, order = relations.sort(stable=True)
        entities = self.entity_embedding(torch.stack([heads, tails, negatives], 1)[order].flatten())
        groups = entities.split((3 * relations.bincount(minlength=self.n_relations)).tolist())
        matrices = self.trans_w.weight.view(-1, self.embedding_size, self.kg_embedding_size)
        pairs = zip(groups, matrices, strict=True)
        projected = [project_rows(group, matrix.T) for group, matrix in pairs if len(group)]
        head, tail, negative = torch.cat(projected).view(len(relations), 3, -1).unbind(1)
        return head, self.relation_embedding(relations), tail, negative
