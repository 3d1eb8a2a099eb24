"""Train, validation and test splits: per user, or at timestamps common to all users."""

import logging
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

import numpy as np

from recbole_hcmkr.data.corpus import TEST, TRAIN, VALID, Corpus
from recbole_hcmkr.data.filters import encode_pairs
from recbole_hcmkr.data.times import SECONDS_PER_DAY, clip_outliers, format_timestamp, is_unix_time
from recbole_hcmkr.errors import DataError, OptionError
from recbole_hcmkr.options.evaluation import is_labelled
from recbole_hcmkr.options.schema import RunOptions

logger = logging.getLogger(__name__)

PERIOD_SECONDS = 30 * SECONDS_PER_DAY
PERIOD_FRACTIONS = (0.1, 0.2)
"""A period is lengthened or shortened until its fraction of all events is within these bounds."""


@dataclass(frozen=True)
class SplitConfig:
    """All options that determine the split."""

    ratios: tuple[float, ...] | None = (0.72, 0.08, 0.2)
    """Of train, validation and test. None means leave-one-out."""
    leave_out: str | None = None
    """`valid_and_test`, `valid_only` or `test_only`."""
    by_time: bool = False
    by_user: bool = True
    test_from: str | None = None
    """A date or a timestamp; `auto` for the last period of a user's log; None for no split by period."""
    repeatable: bool = False
    """Whether the events of one pair may be assigned to different splits."""
    use_last_repeat: bool = False
    """Whether a pair's timestamp is that of its last event rather than its first."""
    seed: int = 0
    labelled: bool = False
    """Whether non-positive pairs are split like positive ones."""

    @classmethod
    def from_options(cls, options: RunOptions) -> Self:
        """Return the split configuration of a run."""
        ratios, leave_out = options.eval_args.split.get("RS"), options.eval_args.split.get("LS")
        return cls(
            tuple(ratios) if isinstance(ratios, list) else None,
            leave_out if isinstance(leave_out, str) else None,
            by_time=options.eval_args.order == "TO",
            by_user=bool(leave_out) or str(options.eval_args.group_by).lower() == "user",
            test_from=options.test_from,
            repeatable=options.repeats != "exclude",
            use_last_repeat=options.rm_dup_inter == "last",
            seed=options.seed,
            labelled=is_labelled(options),
        )


def apply_split(corpus: Corpus, config: SplitConfig) -> Corpus:
    """Return `corpus` with the splits that its files do not define. Row order does not affect the result.

    Raise DataError if the test split would be empty or `config.test_from` does not fit the data.
    """
    if (test_start := _resolve_test_start(corpus, config.test_from)) is not None:
        result = _split_by_period(corpus, test_start)
        if config.test_from != "auto" or _has_returning_users(result):
            return result
        logger.warning("No user returns in the last period of this log, so it is split at random instead.")
    result = _split_by_ratio(corpus, config)
    expects_test = config.ratios[2] > 0 if config.ratios else config.leave_out != "valid_only"
    if expects_test and not result.count_positives(TEST):
        raise DataError(
            "No user has enough interactions to hold one out for the test split. "
            'To train without a test, pass --eval_args.split="{RS: [0.9, 0.1, 0]}".'
        )
    return result


def hold_out_validation(train: Corpus, seed: int, repeatable: bool = False, labelled: bool = False) -> Corpus:
    """Return the all-TRAIN corpus `train` with its last period, or else a tenth of its events, marked VALID.

    The other arguments are those of `SplitConfig`.
    """
    if train.valid_duration is not None:
        return train.with_splits((train.timestamps >= _find_last_period(train.timestamps)).astype(np.int8))
    config = SplitConfig(
        (0.9, 0.1, 0), by_time=train.is_time_split, repeatable=repeatable, seed=seed, labelled=labelled
    )
    return _split_by_ratio(train, config)


def _parse_timestamp(text: str) -> float:
    try:
        date = datetime.fromisoformat(text) if "-" in text[1:] else None
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() if date else float(text)
    except ValueError:
        raise OptionError(f"test_from={text}: expected a date such as 2024-03-31, or a timestamp.") from None


def _resolve_test_start(corpus: Corpus, test_from: str | None) -> float | None:
    """Return the start of the test period, or None if the corpus is not split by period."""
    timestamps, is_held_out = corpus.timestamps, corpus.splits != TRAIN
    if test_from is None or (test_from == "auto" and not (corpus.is_from_user_tables and len(timestamps))):
        return None
    if test_from == "auto":
        if not is_held_out.any():
            return _find_last_period(clip_outliers(timestamps))
        # A predefined test split is a period only if it follows all training events.
        start, train_times = float(timestamps[is_held_out].min()), timestamps[~is_held_out]
        return start if train_times.min() < start >= train_times.max() else None
    if not len(timestamps):
        raise DataError(
            f"test_from={test_from} needs a time for every interaction, but the dataset has none."
        )
    if is_held_out.any():
        raise DataError(f"test_from={test_from}: the dataset defines its own test split. Omit --test_from.")
    start, first, last = _parse_timestamp(test_from), timestamps.min(), timestamps.max()
    if not first < start <= last:
        raise DataError(
            f"test_from={test_from}: the log runs from {format_timestamp(first)} to {format_timestamp(last)}."
        )
    return start


def _find_last_period(timestamps: np.ndarray) -> float:
    """Return the start of the last PERIOD_SECONDS, clipped by PERIOD_FRACTIONS and rounded up to midnight."""
    latest, earliest = np.quantile(
        timestamps, [1 - fraction for fraction in PERIOD_FRACTIONS], method="higher"
    )
    start = float(np.clip(timestamps.max() - PERIOD_SECONDS, earliest, latest))
    if is_unix_time(start) and timestamps.max() - start > 5 * SECONDS_PER_DAY:
        return float(np.ceil(start / SECONDS_PER_DAY) * SECONDS_PER_DAY)
    # Events at the minimum timestamp must remain for training.
    return start if start > timestamps.min() else float(timestamps[timestamps > start].min(initial=np.inf))


def _split_by_period(corpus: Corpus, test_start: float) -> Corpus:
    is_test = corpus.splits == TEST if (corpus.splits == TEST).any() else corpus.timestamps >= test_start
    # The validation period depends only on earlier events, so test events cannot influence the model.
    earlier_times = clip_outliers(corpus.timestamps[~is_test])
    valid_start = _find_last_period(earlier_times)
    splits = np.where(is_test, TEST, np.where(corpus.timestamps >= valid_start, VALID, TRAIN)).astype(np.int8)
    duration = _compute_duration(earlier_times[earlier_times >= valid_start], earlier_times)
    return corpus.with_splits(
        splits,
        is_time_split=True,
        valid_duration=duration,
        test_start_time=test_start,
        clip_time_outliers=True,
    )


def _compute_duration(period_times: np.ndarray, all_times: np.ndarray) -> float:
    """Return the range of `period_times`, but at least the median gap between distinct `all_times`."""
    gaps = np.diff(np.unique(all_times))
    return float(max(np.ptp(period_times) if len(period_times) else 0, np.median(gaps) if len(gaps) else 1))


def _has_returning_users(corpus: Corpus) -> bool:
    has_history = np.diff(corpus.build_positive_matrix(TRAIN, VALID).indptr) > 0
    return bool(np.diff(corpus.build_positive_matrix(TEST).indptr)[has_history].any())


def _split_by_ratio(corpus: Corpus, config: SplitConfig) -> Corpus:
    # A unit is assigned to a split atomically: one event, or all events of a pair.
    event_count = len(corpus.splits)
    offsets = np.arange(event_count) if config.repeatable else corpus.pair_offsets
    unit_splits = np.minimum.reduceat(corpus.splits, offsets)
    predefined = set(np.flatnonzero(np.bincount(unit_splits)).tolist())
    weights = corpus.weights if config.repeatable else corpus.resolve_weights()
    is_positive = (np.add.reduceat(weights, offsets) > 0) | config.labelled
    is_eligible = (unit_splits == TRAIN) & is_positive
    groups = corpus.user_indices if config.by_user else np.zeros_like(corpus.user_indices)
    reduction = np.maximum if config.use_last_repeat else np.minimum
    unit_times = reduction.reduceat(corpus.timestamps, offsets) if config.by_time else None
    eligible_times = None if unit_times is None else unit_times[is_eligible]
    unit_splits[is_eligible] = _sample_splits(
        groups[offsets[is_eligible]], eligible_times, config, predefined
    )
    if not corpus.is_from_user_tables:
        unit_splits[~is_positive] = TEST  # the published protocols mask only positives from the ranking
    splits = np.repeat(unit_splits, np.diff(offsets, append=event_count))
    if unit_times is None:
        return corpus.with_splits(splits)

    # Repeats and non-positive events after a held-out event are held out too, or they would leak the future.
    is_movable = np.ones(event_count, bool)
    is_movable[offsets[is_positive]] = False
    for split in (VALID, TEST):
        start_times, units = np.full(groups.max() + 1, np.inf), is_positive & (unit_splits == split)
        np.minimum.at(start_times, groups[offsets[units]], unit_times[units])
        splits[is_movable & (splits < split) & (corpus.timestamps > start_times[groups])] = split
    duration = None
    if not config.by_user and predefined == {TRAIN}:
        valid_times = unit_times[is_positive & (unit_splits == VALID)]
        duration = _compute_duration(valid_times, unit_times[is_positive & (unit_splits != TEST)])
    return corpus.with_splits(
        splits, is_time_split=True, valid_duration=duration, clip_time_outliers=duration is not None
    )


def _sample_splits(
    groups: np.ndarray, times: np.ndarray | None, config: SplitConfig, predefined: set[int]
) -> np.ndarray:
    """Return the split of each unit. No unit is added to a held-out split that is in `predefined`."""
    rng = np.random.default_rng([config.seed, 0])
    order = np.argsort(encode_pairs(groups, rng.permutation(len(groups))))
    if times is not None:  # ties stay in random order
        order = order[np.lexsort((times[order], groups[order]))]
    sizes = np.bincount(groups)
    max_held_out = np.maximum(sizes - 1, 0)  # each group keeps one unit for training
    if config.ratios:
        train, valid, test = config.ratios
        expected = sizes * test / (train + valid + test)
        # Stochastic rounding if rounding to nearest would leave the test split empty.
        is_stochastic = TEST not in predefined and 0 < expected.max(initial=0) < 0.5
        test_counts = np.floor(expected + (rng.random(len(sizes)) if is_stochastic else 0.5)).astype(int)
    else:
        test_counts = np.full_like(sizes, config.leave_out != "valid_only")
    test_counts = np.minimum(test_counts, max_held_out) * (TEST not in predefined)
    if config.ratios:  # stochastic rounding is unbiased for short histories
        valid_counts = np.floor(
            (sizes - test_counts) * valid / (train + valid) + rng.random(len(sizes))
        ).astype(int)
    else:
        valid_counts = np.full_like(sizes, config.leave_out != "test_only")
    valid_counts = np.minimum(valid_counts, max_held_out - test_counts) * (VALID not in predefined)

    counts = np.stack([sizes - valid_counts - test_counts, valid_counts, test_counts], axis=1)
    splits = np.empty(len(groups), np.int8)
    splits[order] = np.repeat(np.tile(np.array([TRAIN, VALID, TEST], np.int8), len(sizes)), counts.ravel())
    return splits
