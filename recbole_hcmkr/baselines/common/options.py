"""Option schemas and `auto` rules that several baselines share. The rules were tuned on validation only."""

import math
from typing import Annotated, ClassVar

import scipy.sparse as sp
from pydantic import Field

from recbole_hcmkr.model.presets import round_significant
from recbole_hcmkr.options.schema import RunOptions, StartOptions
from recbole_hcmkr.options.values import Options

ADAMW_DECAY_PER_EPOCH = 0.055
RELATIONAL_PRIOR_PRECISION = 0.35
RELATIONAL_STOPPING_STEPS = 80
"""The relational models improve for hundreds of steps, by less than the noise between two validations."""


class GraphModelOptions(StartOptions):
    embedding_size: Annotated[int, Field(ge=1, le=4096)]
    n_layers: Annotated[int, Field(ge=1, le=32)]


class AutoWeightDecay:
    """A mixin that resolves `train_batch_size=auto`, `weight_decay=auto` and the `values_by_init`."""

    min_batch_size: ClassVar[int] = 4096
    """The batch size up to about 90,000 interactions. Above that, the steps per epoch stay constant."""
    prior_precision: ClassVar[float]
    """The weight of the L2 penalty against the summed loss, at one interaction per user and item."""
    values_by_init: ClassVar[dict[str, tuple[object, object]]] = {}
    """An option's value for a random initialization, and for ALS, from which validation peaks far sooner."""

    @classmethod
    def auto_settings(cls, options: RunOptions, train: sp.csr_array) -> Options:
        values = {key: pair[options.get("init") == "als"] for key, pair in cls.values_by_init.items()}
        options |= {key: value for key, value in values.items() if options[key] == "auto"}
        batch_size = options.train_batch_size
        if options["train_batch_size"] == "auto":
            batch_size = cls.min_batch_size * 2 ** min(4, max(0, round(math.log2(train.nnz / 2**16))))
        if options.learner.lower() == "adamw":
            sample_num = options.train_neg_sample_args and options.train_neg_sample_args.sample_num
            negative_count = sample_num if isinstance(sample_num, int) else 0
            step_count = math.ceil(train.nnz * (1 + negative_count) / batch_size)
            decay = ADAMW_DECAY_PER_EPOCH / step_count / options.learning_rate
        else:
            # The loss is a mean, hence the division. Denser data needs a stronger penalty.
            decay = cls.prior_precision * math.sqrt(train.nnz / sum(train.shape)) / train.nnz
        return values | {"train_batch_size": batch_size, "weight_decay": round_significant(decay)}


def derive_relational_options(options: RunOptions, train: sp.csr_array, batch_factor: float = 64) -> Options:
    """Return the `auto` values of KGIN, MCCLK, KGRec and LightKG for the [users, items] matrix `train`.

    A batch has about `batch_factor` · √interactions rows.
    """
    batch_size = options.train_batch_size
    if options["train_batch_size"] == "auto":
        # Batches are of equal size, because a small last one would be a noisy step of full length.
        batch_size = math.ceil(train.nnz / max(1, round(math.sqrt(train.nnz) / batch_factor)))
    steps_per_validation = math.ceil(train.nnz / batch_size) * max(1, options.eval_step)
    stopping_step = max(2, math.ceil(RELATIONAL_STOPPING_STEPS / steps_per_validation))
    decay = round_significant(RELATIONAL_PRIOR_PRECISION / train.nnz)
    return {"train_batch_size": batch_size, "weight_decay": decay, "stopping_step": stopping_step}
