"""Reading atomic files, with RecBole's filters and the cache."""

import os
import shutil
from pathlib import Path

import pytest

from recbole_hcmkr import thresholds
from recbole_hcmkr.data import cache
from recbole_hcmkr.data.atomic import ReaderConfig, read_atomic
from recbole_hcmkr.data.load import read_corpus
from recbole_hcmkr.errors import DataError, OptionError
from tests.data.helpers import get_events
from tests.helpers import get_pairs, load_split_corpus, make_options, write_files

HEADER = "user_id:token\titem_id:token\n"
INTER = HEADER + 'NA\tnull\n007\t7\n7\t"quoted\nb\t1000000000000\n'
GRAPH = "head_id:token\trelation_id:token\ttail_id:token\ne1\tr\tx\ne2\tr\ty\n"


def read_unsplit_corpus(files, **options):
    directory = write_files(Path("shop"), {f"shop.{suffix}": text for suffix, text in files.items()})
    return read_corpus(directory, make_options(directory, **options))


@pytest.mark.parametrize(
    "content",
    [
        INTER,
        "\ufeff" + INTER,
        INTER.replace("\n", " \r\n"),
        "Export\n" + INTER + "\n\t\n",
        INTER.upper()[: len(HEADER)] + INTER[len(HEADER) :],
    ],
)
def test_ids_are_read_verbatim(content):
    assert get_pairs(read_unsplit_corpus({"inter": content})) == {
        ("NA", "null"),
        ("007", "7"),
        ("7", '"quoted'),
        ("b", "1000000000000"),
    }


def test_comma_separator_is_detected():
    assert get_pairs(read_unsplit_corpus({"inter": "user_id:token,item_id:token\na,b\n"})) == {("a", "b")}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"inter": HEADER + "a\n"}, "line 2: 1 columns, but the header has 2"),
        ({"inter": HEADER}, "no rows"),
        ({"inter": INTER, "kg": GRAPH}, "shop.link is missing"),
        ({"inter": INTER, "kg": GRAPH, "link": "item_id\tentity_id\nother\te1\n"}, "No row of"),
    ],
)
def test_invalid_file_raises_with_cause(files, message):
    with pytest.raises(DataError, match=message):
        read_unsplit_corpus(files)


def test_dangling_and_duplicate_entity_links_are_counted_without_dropping_items():
    corpus = read_unsplit_corpus(
        {
            "inter": INTER,
            "kg": GRAPH,
            "link": "item_id\tentity_id\n7\te1\nnull\te1\ngone\te2\n1000000000000\tnowhere\n",
        }
    )
    assert len(corpus.item_ids) == 5
    assert {corpus.item_ids[head] for head, _, tail in corpus.triples if corpus.entity_ids[tail] == "x"} == {
        "7",
        "null",
    }
    assert [note[:7] for note in corpus.notes] == ["1 links", "1 links", "2 links"]


def test_recbole_filters_apply():
    inter = "user_id\titem_id\trating\na\tx\t5\na\ty\t4\na\tz\t1\nb\tx\t5\n"
    corpus = read_unsplit_corpus(
        {"inter": inter}, val_interval={"rating": "[4,inf)"}, user_inter_num_interval="[2,inf)"
    )
    assert get_pairs(corpus) == {("a", "x"), ("a", "y")}


def test_cache_key_depends_on_content_and_options(tiny, tiny_corpus, monkeypatch):
    directory, parse_calls, parse = Path(shutil.copytree(tiny, "tiny")), [], cache.read_atomic
    monkeypatch.setattr(thresholds.DATASET_CACHE, "value", 0)
    monkeypatch.setattr(cache, "read_atomic", lambda *arguments: parse_calls.append(1) or parse(*arguments))
    assert (
        load_split_corpus(directory).compute_fingerprints()
        == load_split_corpus(directory).compute_fingerprints()
        == tiny_corpus.compute_fingerprints()
        and len(parse_calls) == 1
    )
    assert len(load_split_corpus(directory, user_inter_num_interval="[20,inf)").user_ids) < len(
        tiny_corpus.user_ids
    )
    file = directory / "tiny.inter"
    old_stat = file.stat()
    file.write_text(file.read_text().replace("\n1\t", "\nx\t"))
    os.utime(file, ns=(old_stat.st_atime_ns, old_stat.st_mtime_ns))
    assert "x" in load_split_corpus(directory).user_ids
    for cached_file in directory.glob(".cache/*/split.safetensors"):
        cached_file.write_bytes(b"truncated")
    assert "x" in load_split_corpus(directory).user_ids and len(parse_calls) == 4


def test_file_exceeding_memory_limit_is_rejected(tiny, monkeypatch):
    monkeypatch.setattr("recbole_hcmkr.utils.resources.get_memory_limit", lambda: 1000)
    with pytest.raises(DataError, match="GB of memory"):
        load_split_corpus(tiny)


def read_events_and_notes(files, **config):
    directory = write_files(Path("shop"), {f"shop.{suffix}": text for suffix, text in files.items()})
    corpus = read_atomic(directory, ReaderConfig(**config))
    return get_events(corpus), " ".join(corpus.notes)


def test_zero_label_or_value_below_threshold_is_not_positive():
    rows = "a\tx\t1\na\ty\t{0}\nb\ty\t1\nc\ty\t{0}\n"
    expected = [("a", "x", 1), ("a", "y", 0), ("b", "y", 1)]
    events, notes = read_events_and_notes({"inter": "user_id\titem_id\tlabel\n" + rows.format(0)})
    assert events == expected and "1 interactions dropped: the user has no positive" in notes
    votes = {"inter": "user_id\titem_id\trating\n" + rows.format(-1)}
    assert (
        read_events_and_notes(votes)[0] == expected
        and "seen but not positive: rating below 0" in read_events_and_notes(votes)[1]
    )
    assert {weight for _, _, weight in read_events_and_notes(votes, RATING_FIELD="none")[0]} == {1}
    assert (
        read_events_and_notes(
            {"inter": "user_id\titem_id\trating\n" + rows.format(0.5)}, threshold={"rating": 1}
        )[0]
        == expected
    )


def test_extra_cells_are_ignored_with_a_note():
    events, notes = read_events_and_notes({"inter": HEADER + "a\tx\n\nb\ty\t1\n"})
    assert events == [("a", "x", 1), ("b", "y", 1)] and "line 4: more cells than the header" in notes


def test_val_interval_applies_to_item_file():
    files = {"inter": HEADER + "a\tx\na\ty\n", "item": "item_id\tyear\nx\t1990\ny\t1999\n"}
    assert read_events_and_notes(files, val_interval={"year": "[1995,inf)"})[0] == [("a", "y", 1)]
    with pytest.raises(OptionError, match="file has a column 'day'"):
        read_events_and_notes(files, val_interval={"day": "[1,2]"})


def test_k_core_counts_repeated_pair_once():
    files = {"inter": HEADER + "a\tx\na\tx\nb\tx\nb\ty\nb\ty\n"}
    assert [event[0] for event in read_events_and_notes(files, user_inter_num_interval="[2,inf)")[0]] == [
        "b"
    ] * 3
