"""`hcmkr import` of research layouts."""

from recbole_hcmkr.data.corpus import TEST, TRAIN, VALID
from recbole_hcmkr.data.split import SplitConfig, apply_split
from tests.data.helpers import get_attribute_values, get_events
from tests.helpers import get_pairs, get_triples

SPLITS = {"train.txt": "0 0 1\r\n1 1 2\r\n\r\n2 \r\n", "test.txt": "0 2\n1 3 1"}


def test_kgat_retains_split_and_names(run_import):
    names = {
        "item_list.txt": "org_id remap_id\nA Tale 0\n",
        "relation_list.txt": "org_id remap_id\nauthor 0\n",
    }
    corpus, summary = run_import(SPLITS | names | {"kg_final.txt": "0 0 9\n1 0 2\n"})
    assert get_pairs(corpus, TRAIN) == {("0", "0"), ("0", "1"), ("1", "1"), ("1", "2")}
    assert get_pairs(apply_split(corpus, SplitConfig()), TEST) == {("0", "2"), ("1", "3")}
    assert not get_pairs(corpus, VALID) and "4 train" in summary
    assert corpus.triples[:, 2].tolist() == [len(corpus.item_ids), corpus.item_ids.index("2")]
    assert corpus.relation_ids[1:] == ["author"] and corpus.item_titles == {"0": "A Tale"}


def test_kgcl_tail_differs_from_item_with_same_number(run_import):
    corpus, _ = run_import(SPLITS | {"kg.txt": "1 0 2\n"})
    assert corpus.triples.tolist() == [[corpus.item_ids.index("1"), 1, len(corpus.item_ids)]]


def test_kgcn_retains_only_linked_items(run_import):
    files = {
        "ratings.csv": "userId,movieId,rating\n1,10,5\n1,20,5\n1,30,5\n2,10,1\n",
        "item_index2entity_id.txt": "10\t0\n20\t1\n",
        "kg.txt": "0\tfilm by\t5\n1\tfilm by\t5\n",
    }
    corpus, summary = run_import(files, "--min_rating=4")
    assert get_pairs(corpus) == {("1", "10"), ("1", "20")}
    assert get_triples(corpus) == {("0", "film by", "5"), ("1", "film by", "5")}
    assert "not in the link file" in summary


def test_kgcn_low_rating_is_seen_unless_its_user_has_no_positive(run_import):
    files = {
        "ratings.dat": "1::10::5::900000000\n1::20::1::900000001\n2::20::4::900000002\n3::10::2::900000003\n",
        "item_index2entity_id_rehashed.txt": "10\t0\n20\t1\n",
        "kg_part1_rehashed.txt": "0\tby\t5\n",
        "kg_part2_rehashed.txt": "1\tby\t5\n",
    }
    corpus, summary = run_import(files, "--min_rating=4")
    assert get_events(corpus) == [("1", "10", 1), ("1", "20", 0), ("2", "20", 1)] and len(corpus.triples) == 2
    assert "2 users, 2 items, 2 interactions, from 3 events" in summary
    assert "1 interactions dropped: the user has no positive" in summary
    assert not corpus.is_from_user_tables


def test_ripplenet_sampled_negatives_are_dropped(run_import):
    corpus, summary = run_import({"ratings_final.txt": "0\t1\t1\n0\t2\t0\n", "kg_final.txt": "1\t0\t7\n"})
    assert get_pairs(corpus) == {("0", "1")} and get_triples(corpus) == {("1", "0", "7")}
    assert "1 interactions dropped: label 0" in summary


def test_entity_name_may_be_empty(run_import):
    corpus, _ = run_import(
        SPLITS | {"kg_final.txt": "0 0 8\n0 0 9\n", "entity_list.txt": "org_id remap_id\n 8\nx 9\n"}
    )
    assert corpus.entity_titles == {"9": "x"}


def test_research_directory_accepts_attributes_and_title_words(run_import):
    files = SPLITS | {"kg.txt": "1 0 2\n", "item_list.txt": "org_id remap_id\nSea Tale 0\nSea Wolf 3\n"}
    assert get_attribute_values(run_import(files)[0], "word") == {}
    assert get_attribute_values(run_import(files, "--title_words")[0], "word") == {"0": {"sea"}, "3": {"sea"}}
    corpus, summary = run_import(files | {"attributes.csv": "item_id,genre\n1,Drama\n2,Drama\n77,Drama\n"})
    assert (
        get_attribute_values(corpus, "genre") == {"1": {"Drama"}, "2": {"Drama"}} and len(corpus.triples) == 3
    )
    assert "77" not in corpus.item_ids and "the item has no interactions" in summary
