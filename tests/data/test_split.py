"""Invariants of the train, validation and test splits."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recbole_hcmkr.data.corpus import PAD, TEST, TRAIN, VALID, Corpus
from recbole_hcmkr.data.split import SplitConfig, apply_split
from recbole_hcmkr.data.times import format_timestamp
from recbole_hcmkr.scoring.evaluation import PriorInteractions
from tests.data.helpers import CORPORA, SEEDS, split_or_reject
from tests.helpers import get_pairs, load_split_corpus, write_files


def test_time_split_has_second_resolution():
    rows = "".join(f"u\ti{item}\t{1_700_000_000 + item}\n" for item in (3, 9, 0, 5, 8, 1, 7, 2, 6, 4))
    directory = write_files(Path("shop"), {"shop.inter": "user_id\titem_id\ttimestamp\n" + rows})
    assert get_pairs(load_split_corpus(directory, eval_args={"order": "TO"}), TEST) == {
        ("u", "i8"),
        ("u", "i9"),
    }


@pytest.mark.parametrize("seed", range(5))
def test_split_ignores_row_order_and_repeats_and_matches_ratios(seed):
    rng = np.random.default_rng(seed)
    rows = [f"u{user}\ti{item}\n" for user, item in rng.integers(60, size=(2500, 2))]
    first, second = (
        load_split_corpus(
            write_files(Path(name), {f"{name}.inter": "user_id\titem_id\n" + "".join(lines)}), seed=seed
        )
        for name, lines in (("a", rows), ("b", rng.permutation(sorted(set(rows)))))
    )
    assert first.compute_split_fingerprint() == second.compute_split_fingerprint()
    assert len(first.user_indices) == len(rows) and len(get_pairs(first)) == len(set(rows))
    train, valid, test = (first.build_positive_matrix(split).sum(1) for split in (TRAIN, VALID, TEST))
    assert np.abs(test - 0.2 * (train + valid + test)).max() <= 0.5
    assert np.abs(valid - 0.1 * (train + valid)).max() < 1


@given(CORPORA, SEEDS, st.booleans(), st.booleans())
def test_split_retains_all_events_and_tests_no_seen_item(corpus, seed, by_time, by_user):
    result = split_or_reject(corpus, seed=seed, by_time=by_time, by_user=by_user)
    assert (result.user_indices == corpus.user_indices).all() and (result.weights == corpus.weights).all()
    prior = PriorInteractions.from_corpus(result, (TRAIN, VALID))
    assert not (prior.filter_pairs(result.build_positive_matrix(TEST), "exclude") * prior.seen).nnz
    assert by_time or not (result.build_seen_matrix(TEST) * prior.seen).nnz
    assert result.is_time_split == by_time


def test_test_ratio_below_one_item_per_user_is_rounded_stochastically():
    users, items = (indices.ravel().astype(np.int32) for indices in np.mgrid[1:501, 1:13])
    user_ids, item_ids = ([PAD, *map(str, range(count))] for count in (500, 12))
    splits, triples = np.zeros(len(users), np.int8), np.empty((0, 3), np.int32)
    corpus = Corpus(user_ids, item_ids, item_ids, [PAD], users, items, splits, triples)
    assert 0.015 < np.mean(apply_split(corpus, SplitConfig((0.88, 0.1, 0.02))).splits == TEST) < 0.025


@given(CORPORA, SEEDS)
def test_time_split_has_no_training_event_after_a_held_out_positive(corpus, seed):
    result = split_or_reject(corpus, seed=seed, by_time=True)
    for user in range(1, 7):
        events = result.select_events(result.user_indices == user)
        held_out_times = events.timestamps[(events.splits > TRAIN) & (events.weights > 0)]
        assert events.timestamps[events.splits == TRAIN].max(initial=0) <= held_out_times.min(initial=np.inf)


@given(CORPORA, st.floats(0.3, 1))
def test_periods_are_consecutive_and_test_starts_at_test_from(corpus, quantile):
    start = np.quantile(corpus.timestamps, quantile, method="higher")
    result = split_or_reject(corpus, test_from=format_timestamp(start))
    assert ((result.splits == TEST) == (result.timestamps >= start)).all() and (result.splits == TRAIN).any()
    assert (np.diff(result.splits[np.argsort(result.timestamps, kind="stable")]) >= 0).all()
    assert result.valid_duration > 0
