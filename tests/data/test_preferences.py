"""The rule that turns events into preferences, and its independence of how a log is divided into files."""

from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pyarrow as pa
import pytest

from recbole_hcmkr.data.atomic import read_atomic
from recbole_hcmkr.data.corpus import TEST, TRAIN, VALID
from recbole_hcmkr.data.importing.new_rows import read_new_events
from recbole_hcmkr.data.importing.options import ImportOptions
from recbole_hcmkr.data.importing.user_files import import_tables
from recbole_hcmkr.data.merging import merge_events
from recbole_hcmkr.data.reader_config import ReaderConfig
from recbole_hcmkr.data.split import SplitConfig, apply_split
from recbole_hcmkr.data.times import clip_outliers
from recbole_hcmkr.data.training_set import TrainingSet
from recbole_hcmkr.errors import DataError, OptionError
from tests.data.helpers import get_events, get_positive_pairs

DAY, START = 86_400, 1_700_006_400


def make_table(header, rows):
    columns = zip(header.split(","), zip(*rows, strict=True), strict=True)
    return pa.table({name: list(map(str, values)) for name, values in columns})


def import_corpus(*tables, **options):
    dataset = import_tables(list(tables), None, None, ImportOptions(**options))
    return dataset.write(Path(mkdtemp(dir=".")) / "log")


def make_pair_log(column, values, step=DAY):
    """Return a log in which the pair (a, x) has `values` in order, after one event of another pair."""
    first = {"event": "purchase", "status": "paid", "rating": 5, "cancelled": "no"}.get(column, 1)
    rows = [("a", "x", START + step * index, value) for index, value in enumerate(values.split(","))]
    return make_table(f"user,item,timestamp,{column}", [("b", "y", START - DAY, first), *rows])


def is_pair_positive(corpus):
    return ("a", "x") in get_positive_pairs(corpus)


@pytest.mark.parametrize("step", [DAY, 0])
@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [
        ("event", "view,dislike", False),
        ("event", "like,dislike,view,play,cart", False),
        ("event", "dislike,like", True),
        ("event", "view,purchase,return,view", False),
        ("event", "purchase,like,shipped,delivered,Order Refunded", False),
        ("event", "purchase,purchase,return", True),
        ("event", "purchase,return,purchase", True),
        ("event", "purchase,return,like", True),
        ("event", "addToCart,removed_from_cart", False),
        ("event", "purchase,removed_from_cart,cart_remove,Product Removed", True),
        ("event", "click,impression,skip", True),
        ("event", "watch,Not Interested", False),
        ("status", "pending,paid,shipped,refunded", False),
        ("status", "cancelled,paid", True),
        ("status", "paid,failed", True),
        ("cancelled", "no,yes", False),
        ("rating", "5,2", False),
        ("rating", "1,3", True),
        ("liked", "1,0", False),
        ("clicked", "1,0", True),
        ("quantity", "3,-1,0", True),
    ],
)
def test_preference_after_event_sequence(column, values, expected, step):
    assert is_pair_positive(import_corpus(make_pair_log(column, values, step))) == expected


def test_purchase_ends_a_dislike_only_if_it_is_later():
    assert is_pair_positive(import_corpus(make_pair_log("event", "dislike,purchase")))
    assert not is_pair_positive(import_corpus(make_pair_log("event", "dislike,purchase", step=0)))


def test_file_that_starts_with_its_latest_row_gives_the_same_state():
    log = make_pair_log("event", "like,dislike", step=0)
    assert not is_pair_positive(import_corpus(log.take([2, 1, 0])))


def test_row_with_quantity_zero_is_not_an_event():
    corpus = import_corpus(make_pair_log("quantity", "0"))
    assert (
        get_events(corpus) == [("b", "y", 1)] and "1 interactions dropped: a quantity of 0." in corpus.notes
    )
    view = make_table("user,item,event,quantity", [("a", "x", "view", 0), ("a", "y", "purchase", 0)])
    assert get_events(import_corpus(view)) == [("a", "x", 0.2)]


@pytest.mark.parametrize(
    ("ratings", "expected"),
    [
        ([1, 2, 3, 4, 5], [3, 4, 5]),
        ([0.5, 2.5, 3, 4], [3, 4]),
        ([0, 1, 5, 6, 10], [6, 10]),
        ([0, 0, 0, 3, 8], [0, 0, 0, 8]),
        ([20, 50, 95], [50, 95]),
        ([0.2, 0.9], [0.9]),
        ([-1, 4, 9], [9]),
        ([-10, 0, 2], [2]),
        ([1, 40, 5000], [1, 40, 5000]),
    ],
)
def test_lower_part_of_rating_scale_is_not_positive(ratings, expected):
    log = make_table("user,item,rating", [("a", *row) for row in enumerate(ratings)])
    assert sorted(ratings[int(item)] for _, item in get_positive_pairs(import_corpus(log))) == expected


def test_rating_above_the_scale_raises_unless_min_rating_is_set():
    log = make_table("user,item,rating", [("a", *row) for row in enumerate([1, 5] * 20 + [55])])
    with pytest.raises(DataError, match="row 41: the rating '55' is above the scale's maximum of 5"):
        import_corpus(log)
    assert len(get_positive_pairs(import_corpus(log, min_rating=0))) == 41


def test_unknown_event_types_raise_until_they_are_defined():
    log = make_pair_log("action", "view,refund_rejected,meh,")
    with pytest.raises(
        DataError, match=r"row 1: .*'\(empty\)', '1', 'meh', 'refund_rejected'.*--event_weights"
    ):
        import_corpus(log)
    weights = "1=purchase,refund_rejected=ignore,(empty)=0.3,meh="
    assert get_events(import_corpus(log, event_weights=weights + "0"))[:3] == [
        ("a", "x", w) for w in (0.2, 0, 0.3)
    ]
    assert not is_pair_positive(import_corpus(log, event_weights=weights + "dislike"))
    with pytest.raises(OptionError, match="Did you mean 'dislike'"):
        import_corpus(log, event_weights=weights + "dislkie")


def test_return_offsets_a_purchase_whose_weight_is_overridden():
    log = make_pair_log("event", "look,purchase,return")
    assert not is_pair_positive(import_corpus(log, event_weights="look=1,purchase=5"))


@pytest.mark.parametrize("header", ["feedback_type", "reaction", "financial_status", "what"])
def test_event_column_is_detected_by_its_values(header):
    log = make_table(f"user,item,{header}", [("a", "x", "dislike"), ("a", "y", "like")])
    assert get_positive_pairs(import_corpus(log)) == {("a", "y")}


def test_status_column_next_to_event_column_cancels_orders():
    rows = [("a", "x", "purchase", "refunded"), ("a", "y", "purchase", "open")]
    assert get_positive_pairs(import_corpus(make_table("user,item,event,status", rows))) == {("a", "y")}


def test_timestamps_as_go_prints_them():
    rows = [("a", "x", "2023-11-15 01:00:00 +0100 CET"), ("a", "y", "2023-11-15 00:00:01.5 +0000 UTC m=+0.1")]
    assert import_corpus(make_table("user,item,time_stamp", rows)).timestamps.tolist() == [START, START + 1.5]


def test_k_core_does_not_count_a_rejected_pair():
    rows = [
        ("a", "x", "like"),
        ("a", "y", "like"),
        ("b", "x", "like"),
        ("b", "y", "like"),
        ("b", "y", "dislike"),
    ]
    import_tables(make_table("user,item,event", rows), None, None, ImportOptions()).write(Path("log"))
    assert read_atomic(Path("log"), ReaderConfig(user_inter_num_interval="[2,inf)")).user_ids[1:] == ["a"]


def make_daily_log(last_date):
    dates = np.datetime64("2021-01-01") + np.arange(200)
    rows = [(index % 7, index % 11, date) for index, date in enumerate(dates)]
    return make_table("user,item,date", [*rows, (0, 0, last_date)])


def test_future_date_raises():
    with pytest.raises(DataError, match="row 201: the timestamp '2091-07-19' is in the future"):
        import_corpus(make_daily_log("2091-07-19"))


def test_mistyped_year_in_the_past_does_not_age_other_events():
    corpora = [import_corpus(make_daily_log(date)) for date in ("2021-07-19", "2022-07-19")]
    expected, actual = (apply_split(corpus, SplitConfig(test_from="auto")) for corpus in corpora)
    assert (actual.splits == expected.splits).all() and "dated long after" in " ".join(actual.notes)
    train = TrainingSet.from_splits(actual, (TRAIN, VALID, TEST), compact=True).corpus
    assert (
        train.timestamps == expected.timestamps
    ).all() and actual.timestamps.max() > train.timestamps.max()
    yearly = START + 365.0 * DAY * np.r_[np.repeat(np.arange(5), 20), 5]
    assert (clip_outliers(yearly) == yearly).all()


VALUES_BY_COLUMNS = {
    "event,quantity": [
        *[(name, "") for name in ("view", "cart", "remove_from_cart", "like", "dislike", "impression")],
        *[("purchase", 1), ("purchase", 2), ("purchase", -1), ("return", 1)],
    ],
    "status": [("paid",), ("paid",), ("pending",), ("refunded",)],
    "rating": [(5,), (1,), (2,), (4,)],
    "quantity": [(1,), (1,), (2,), (-1,)],
}


def generate_rows(rng, columns):
    """Return chronological rows with ties and identical rows. The first has the first value of `columns`."""
    values = VALUES_BY_COLUMNS[columns]
    draws = zip(
        *rng.integers([[3], [4], [len(values)]], size=(3, 60)),
        np.sort(rng.integers(12, size=60)),
        strict=True,
    )
    rows = [(f"u{user}", f"i{item}", START + DAY * day, *values[value]) for user, item, value, day in draws]
    return [("u0", "i0", START - DAY, *values[0]), *rows]


def get_preferences(corpus):
    """Return each pair's events in their stored order, and the summary that models learn from."""
    events, histories = {}, corpus.histories
    for (user, item, weight), *rest in zip(get_events(corpus), corpus.kinds, corpus.timestamps, strict=True):
        events.setdefault((user, item), []).append((weight, *rest))
    entries = zip(
        histories.row_indices, histories.item_indices, histories.event_counts, histories.weights, strict=True
    )
    positives = {(corpus.user_ids[user], corpus.item_ids[item]): rest for user, item, *rest in entries}
    assert positives.keys() == get_positive_pairs(corpus)
    return events, positives


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("columns", VALUES_BY_COLUMNS)
def test_import_at_once_equals_import_and_update_at_any_cut_and_overlap(columns, seed):
    rng, header = np.random.default_rng(seed), f"user,item,timestamp,{columns}"
    rows = generate_rows(rng, columns)
    complete = import_corpus(make_table(header, rows))
    expected, settings = get_preferences(complete), complete.import_settings
    events = [
        tuple(event.values()) for event in read_new_events(settings, make_table(header, rows)).to_pylist()
    ]
    for cut in rng.choice(np.arange(1, len(rows)), 3, replace=False):
        first = make_table(header, rows[:cut])
        corpus = import_corpus(first)
        for start in {0, int(rng.integers(cut + 1)), cut}:
            # No reader can tell whether identical events on both sides of the overlap are one or two.
            if set(events[:start]) & set(events[cut:]):
                continue
            second = make_table(header, rows[start:])
            updated = merge_events(corpus, read_new_events(corpus.import_settings, second))
            assert get_preferences(updated) == expected
        assert get_preferences(import_corpus(first, make_table(header, rows))) == expected


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("columns", VALUES_BY_COLUMNS)
def test_held_out_events_do_not_change_earlier_preferences(columns, seed):
    header, rows = f"user,item,timestamp,{columns}", generate_rows(np.random.default_rng(seed), columns)
    test_start = START + 7 * DAY
    corpus = apply_split(import_corpus(make_table(header, rows)), SplitConfig(test_from=str(test_start)))
    expected = get_preferences(
        import_corpus(make_table(header, [row for row in rows if row[2] < test_start]))
    )
    train = TrainingSet.from_splits(corpus, (TRAIN, VALID), compact=False).corpus
    assert get_preferences(train) == expected
    assert not (corpus.build_positive_matrix(TRAIN, VALID) != train.histories.matrix).nnz


def test_latest_file_decides_the_state_in_a_log_without_timestamps():
    corpus = import_corpus(make_table("user,item,rating", [("a", "x", 5), ("b", "y", 5)]))
    for rating in (1, 5, 1):
        new_rows = make_table("user,item,rating", [("a", "x", rating)])
        corpus = merge_events(corpus, read_new_events(corpus.import_settings, new_rows))
        assert is_pair_positive(corpus) == (rating == 5)
