"""RecTools' SASRec on Amazon-Book and on a shop's log, for comparison with this project's models.

RecTools needs NumPy 1 before Python 3.13, so give it an environment of its own:

    python -m venv sasrec-env
    sasrec-env/bin/pip install torch==2.13.0 "rectools[torch]==0.19.0"
    export OMP_NUM_THREADS=1
    export MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=4000000000  # fewer page faults with glibc
    sasrec-env/bin/python benchmarks/sasrec.py amazon-book DIRECTORY
    sasrec-env/bin/python benchmarks/sasrec.py shop online_retail.csv.gz
    sasrec-env/bin/python benchmarks/sasrec.py shop online_retail.csv.gz --trials '{"dropout": 0.5}' '{}'

Amazon-Book: DIRECTORY has train.txt and test.txt, a user and then items on each line, in order of time.
Validation is the last tenth of each train line, and seen items are excluded.

The shop: UCI's Online Retail, known customers and quantities above 0, from 1 May 2011. The test starts on
10 November and validation 30 days earlier; both count only customers with an earlier purchase. "new" counts
the items that a customer had not bought and excludes the others; "all" counts repeats too.

All items are ranked. Recall divides by the number of a user's test items, and NDCG's ideal list has at most
20 of them. The sum of the validation metrics selects the epoch. The model then continues training with the
validation rows (Amazon-Book) or is retrained with them (the shop), and is tested once. BEST_PARAMS came from
short runs of --trials, which never scores the test.

The network and the ranking are RecTools' own. Its hooks replace the batches and the loss, to make training
feasible on one core: see `WindowedDataPreparator` and `CpuSoftmax`. Training is in bfloat16.
"""

import argparse
import copy
import json
import logging
import time
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import rectools
import torch
from pytorch_lightning import Trainer
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel
from rectools.models.nn.item_net import IdEmbeddingsItemNet
from rectools.models.nn.transformers.lightning import TransformerLightningModule
from rectools.models.nn.transformers.sasrec import SASRecDataPreparator
from torch.nn.functional import cross_entropy, embedding
from torch.utils.data import DataLoader

USER, ITEM, TIME, WEIGHT = Columns.User, Columns.Item, Columns.Datetime, Columns.Weight
K = 20
SEED = 0
VALIDATION_USER_COUNT = 8000
SHOP_START, SHOP_TEST_START = pd.Timestamp("2011-05-01"), pd.Timestamp("2011-11-10")
REFIT_LR_FACTORS = (0.6, 0.4, 0.2, 0.1)
"""Factors of the learning rate for the epochs that include Amazon-Book's validation rows."""


@dataclass(frozen=True)
class Hyperparameters:
    factors: int = 128
    blocks: int = 1
    heads: int = 2
    length: int = 30
    dropout: float = 0.3
    lr: float = 0.003
    batch: int = 2048  # positions, not users
    negatives: int = 0  # 0 is the softmax over all items
    temperature: float = 0  # 0 scores by dot product; anything else, by cosine over this
    half_life: float = 0  # days in which a row's weight in the loss halves; 0 gives equal weights
    shuffle_baskets: bool = False  # each epoch; the order within an invoice is uninformative
    epochs: int = 30  # at most
    eval_step: int = 2
    stopping_step: int = 3  # validations without improvement


BEST_PARAMS = {
    "amazon-book": Hyperparameters(
        negatives=1024, batch=1024, temperature=0.1, epochs=36, eval_step=4, stopping_step=2
    ),
    "shop": Hyperparameters(
        factors=64,
        length=50,
        dropout=0.2,
        lr=0.005,
        batch=512,
        negatives=256,
        temperature=0.1,
        half_life=60,
        shuffle_baskets=True,
        epochs=48,
        eval_step=6,
        stopping_step=2,
    ),
}


class WindowedDataPreparator(SASRecDataPreparator):
    """Splits each history into windows. RecTools would train on the last window only."""

    def __init__(self, *args, shuffle_baskets, **kwargs):
        super().__init__(*args, **kwargs)
        self.shuffle_baskets = shuffle_baskets
        self.rng = np.random.default_rng(SEED)
        self.source = None

    def _filter_train_interactions(self, train_interactions):
        return train_interactions

    def process_dataset_train(self, dataset):
        if dataset is self.source:
            return
        if self.source is None:  # item indices must stay fixed, so later new items are dropped
            super().process_dataset_train(dataset)
        self.source = dataset
        rows = dataset.get_raw_interactions()
        rows = rows[rows[ITEM].isin(self.get_known_item_ids())]
        self.rows = rows.assign(**{ITEM: self.item_id_map.convert_to_internal(rows[ITEM])})

    def get_dataloader_train(self):
        rows = self.rows
        tie_breakers = self.rng.permutation(len(rows)) if self.shuffle_baskets else np.arange(len(rows))
        rows = rows.iloc[np.lexsort((tie_breakers, rows[TIME], rows[USER]))]
        items, weights = rows[ITEM].to_numpy(np.int64), rows[WEIGHT].to_numpy(np.float32)
        preceding_counts = rows.groupby(USER).cumcount().to_numpy()
        following_counts = rows.groupby(USER).cumcount(ascending=False).to_numpy()
        ends = np.flatnonzero((following_counts % self.session_max_len == 0) & (preceding_counts > 0))
        lengths = np.minimum(preceding_counts[ends], self.session_max_len)

        # Batching windows of similar length minimizes padding.
        order = np.lexsort((self.rng.random(len(ends)), lengths))
        starts = np.flatnonzero(np.diff(lengths[order].cumsum() // self.batch_size)) + 1
        batches = []
        for windows in np.split(order, starts):
            offsets = np.arange(lengths[windows].max())[::-1]
            mask = offsets < lengths[windows, None]
            positions = (ends[windows, None] - offsets) * mask
            batches.append(
                {
                    "x": items[positions - 1] * mask,
                    "y": items[positions] * mask,
                    "yw": weights[positions] * mask,
                }
            )
        return DataLoader(batches, batch_size=None, shuffle=True)


class CpuSoftmax(TransformerLightningModule):
    """RecTools' softmax losses, with no logits for padding and one draw of negatives for a whole batch."""

    def __init__(self, *args, negatives, **kwargs):
        super().__init__(*args, **kwargs)
        self.negatives = negatives

    def configure_optimizers(self):
        if self.optimizer is None:
            self.optimizer = torch.optim.Adam(self.parameters(), self.lr, self.adam_betas, fused=True)
        return self.optimizer

    def optimizer_zero_grad(self, epoch, batch_idx, optimizer):
        # Reuse the buffers: allocating the items' gradient costs more than the rest of the step.
        for parameter in self.parameters():
            parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.zero_()

    def training_step(self, batch, batch_idx):
        network = self.torch_model
        item_embeddings = network.item_model.item_net_blocks[0].ids_emb.weight
        mask = batch["y"] != 0
        targets, weights = batch["y"][mask], batch["yw"][mask]
        inputs, x = torch.cat([torch.zeros(1, dtype=torch.long), batch["x"].ravel()]).unique(
            return_inverse=True
        )
        states = network.encode_sessions(
            {"x": x[1:].view_as(mask)}, embedding(inputs, item_embeddings, sparse=True)
        )[mask]
        if self.negatives:
            negative_items = torch.randint(1, len(item_embeddings), (self.negatives,))
            candidates, inverse = torch.cat([targets, negative_items]).unique(return_inverse=True)
            logits = (
                network.similarity_module(states, embedding(candidates, item_embeddings, sparse=True))
                / self.logits_t
            )
            # Targets are each other's negatives too, so apply the logQ correction.
            probabilities = -torch.expm1(
                -len(targets) * self.item_frequencies[candidates] - self.negatives / len(item_embeddings)
            )
            logits, targets = logits - probabilities.log().to(logits.dtype), inverse[: len(targets)]
        else:
            logits = network.similarity_module(states, item_embeddings) / self.logits_t
        return (cross_entropy(logits, targets, reduction="none") * weights).mean()

    def on_train_start(self):
        super().on_train_start()
        counts = np.bincount(self.data_preparator.rows[ITEM], minlength=self.data_preparator.item_id_map.size)
        self.item_frequencies = torch.tensor(counts / counts.sum(), dtype=torch.float32)


def build_trainer():
    return Trainer(
        accelerator="cpu",
        precision="bf16-mixed",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        limit_val_batches=0,
    )


def build_model(params):
    torch.manual_seed(SEED)
    return SASRecModel(
        n_factors=params.factors,
        n_blocks=params.blocks,
        n_heads=params.heads,
        session_max_len=params.length,
        dropout_rate=params.dropout,
        lr=params.lr,
        batch_size=params.batch,
        use_key_padding_mask=True,  # training pads less than ranking does, so padding must be masked
        item_net_block_types=(IdEmbeddingsItemNet,),
        similarity_module_kwargs={"distance": "cosine" if params.temperature else "dot"},
        data_preparator_type=WindowedDataPreparator,
        data_preparator_kwargs={"shuffle_baskets": params.shuffle_baskets},
        lightning_module_type=CpuSoftmax,
        lightning_module_kwargs={"negatives": params.negatives, "logits_t": params.temperature or 1},
        get_trainer_func=build_trainer,
        recommend_torch_device="cpu",
    )


def read_lines(path):
    lines = [line.split() for line in path.read_text().splitlines()]
    rows = [(int(line[0]), int(item), position) for line in lines for position, item in enumerate(line[1:])]
    frame = pd.DataFrame(rows, columns=[USER, ITEM, TIME])
    return frame.assign(**{TIME: pd.to_datetime(frame[TIME], unit="s")})


def read_amazon_book(directory):
    """Return the rows before the test, the mask of their validation rows, and the test rows."""
    history = read_lines(directory / "train.txt")
    lines = history.groupby(USER)
    sizes = lines.size()
    # Stochastic rounding includes the many histories of four items in validation.
    valid_counts = np.floor(sizes / 10 + np.random.default_rng(SEED).random(len(sizes))).clip(upper=sizes - 1)
    return (
        history,
        lines.cumcount(ascending=False) < history[USER].map(valid_counts),
        read_lines(directory / "test.txt"),
    )


def read_shop(path):
    """Return the same three values as `read_amazon_book`."""
    log = pd.read_csv(path, dtype={"StockCode": str, "InvoiceNo": str}, parse_dates=["InvoiceDate"])
    log = log[log["CustomerID"].notna() & (log["Quantity"] > 0) & (log["InvoiceDate"] >= SHOP_START)]
    rows = pd.DataFrame(
        {
            USER: log["CustomerID"].astype(int),
            ITEM: pd.factorize(log["StockCode"])[0],
            TIME: log["InvoiceDate"],
        }
    ).drop_duplicates()
    history = rows[rows[TIME] < SHOP_TEST_START]
    return (
        history,
        history[TIME] >= SHOP_TEST_START - pd.Timedelta(days=30),
        rows[rows[TIME] >= SHOP_TEST_START],
    )


def build_dataset(rows, half_life=0):
    age = (rows[TIME].max() - rows[TIME]) / pd.Timedelta(days=1)
    return Dataset.construct(rows.assign(**{WEIGHT: 0.5 ** (age / half_life) if half_life else 1.0}))


def evaluate_model(model, history, held_out, modes):
    """Return Recall and NDCG in each of the `modes`. Items unknown to the model count as misses."""
    held_out = held_out.loc[held_out[USER].isin(history[USER]), [USER, ITEM]].drop_duplicates()
    history = history[history[USER].isin(held_out[USER])]
    dataset = build_dataset(history)
    is_repeat = pd.MultiIndex.from_frame(held_out).isin(pd.MultiIndex.from_frame(history[[USER, ITEM]]))
    discounts = 1 / np.log2(np.arange(K) + 2)
    metrics = {}
    for mode in modes:
        relevant = held_out[~is_repeat] if mode == "new" else held_out
        sizes = relevant.groupby(USER).size()
        recommendations = model.recommend(
            sizes.index.to_numpy(), dataset, K, filter_viewed=mode == "new", on_unsupported_targets="ignore"
        )
        hits = recommendations.astype({USER: int, ITEM: int}).merge(relevant, on=[USER, ITEM])
        size = hits[USER].map(sizes).to_numpy()
        ideal = discounts.cumsum()[np.minimum(size, K) - 1]
        metrics[mode] = {
            "recall": float((1 / size).sum() / len(sizes)),
            "ndcg": float((discounts[hits[Columns.Rank] - 1] / ideal).sum() / len(sizes)),
            "users": len(sizes),
        }
    return metrics


def format_metrics(metrics):
    return "; ".join(
        f"{mode}: Recall@{K} {values['recall']:.4f}, NDCG@{K} {values['ndcg']:.4f}, {values['users']} users"
        for mode, values in metrics.items()
    )


def train_epochs(model, dataset, epochs):
    """Return the CPU seconds. Each epoch is a separate call, which resamples the batches."""
    start = time.process_time()
    for _ in range(epochs):
        model.fit_partial(dataset, min_epochs=1, max_epochs=1)
    return time.process_time() - start


def fit_with_validation(params, history, valid_mask, modes):
    """Return the model at its best epoch, that epoch, and the total CPU seconds of training."""
    rows, valid = history[~valid_mask], history[valid_mask]
    users = np.random.default_rng(SEED).permutation(valid[USER].unique())[:VALIDATION_USER_COUNT]
    valid = valid[valid[USER].isin(users)]
    model, dataset = build_model(params), build_dataset(rows, params.half_life)
    best_score, seconds = -1, 0
    for epoch in range(params.eval_step, params.epochs + 1, params.eval_step):
        seconds += train_epochs(model, dataset, params.eval_step)
        metrics = evaluate_model(model, rows, valid, modes)
        print(f"epoch {epoch}, {seconds:.0f} CPU s, validation {format_metrics(metrics)}", flush=True)
        score = sum(values["recall"] + values["ndcg"] for values in metrics.values())
        if score > best_score:
            best_score, best_epoch, weights = score, epoch, copy.deepcopy(model.torch_model.state_dict())
        elif epoch - best_epoch >= params.stopping_step * params.eval_step:
            break
    else:
        print("Reached the epoch limit, so the model may not have converged.")
    model.torch_model.load_state_dict(weights)
    return model, best_epoch, seconds


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", choices=BEST_PARAMS)
    parser.add_argument("path", type=Path, help="Amazon-Book's directory, or the shop's CSV")
    parser.add_argument(
        "--trials",
        nargs="+",
        type=json.loads,
        metavar="JSON",
        help="hyperparameter overrides to validate, without a test",
    )
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Adam's moments for rare items decay into denormals, which are slow
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pytorch_lightning|pydantic")
    warnings.filterwarnings("ignore", category=FutureWarning, module="rectools")

    is_shop = args.data == "shop"
    history, valid_mask, test = (read_shop if is_shop else read_amazon_book)(args.path)
    modes = ("new", "all") if is_shop else ("new",)
    print(f"RecTools {rectools.__version__}, torch {torch.__version__}")
    for overrides in args.trials or [{}]:
        params = replace(BEST_PARAMS[args.data], **overrides)
        print(params)
        model, epoch, seconds = fit_with_validation(params, history, valid_mask, modes)
        print(f"Best epoch {epoch}; {seconds:.0f} CPU s of training")

    if not args.trials:
        dataset = build_dataset(history, params.half_life)
        if is_shop:  # the last month has new items, and retraining is cheap
            model = build_model(params)
            seconds = train_epochs(model, dataset, epoch)
        else:
            seconds = 0
            for factor in REFIT_LR_FACTORS:
                model.lightning_model.optimizer.param_groups[0]["lr"] = params.lr * factor
                seconds += train_epochs(model, dataset, 1)
        print(f"{seconds:.0f} more CPU s of training, with the validation rows")
        print(f"Test {format_metrics(evaluate_model(model, history, test, modes))}")
    print(f"{time.process_time():.0f} CPU s in total")


if __name__ == "__main__":
    main()
