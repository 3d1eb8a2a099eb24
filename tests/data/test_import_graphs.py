"""Users' own knowledge graphs: RDF files, link tables, and triples about users."""

import gzip
from pathlib import Path

import pandas as pd
import pytest

import recbole_hcmkr
from tests.helpers import BASE_OPTIONS, get_triples, write_files

LOG = "user,item\nann,1\nann,2\nbob,3\n"
N_TRIPLES = r"""# a comment
<http://x.test/Dune> <http://x.test/genre> <http://x.test/Space_opera> .
<http://x.test/Dune> <http://x.test/sequel> <http://x.test/Messiah> .
<http://x.test/Dune> <http://www.w3.org/2000/01/rdf-schema#label> "Der W\u00FCstenplanet"@de .
<http://x.test/Dune> <http://www.w3.org/2000/01/rdf-schema#label> "\"Dune\""@en .
<http://x.test/Messiah> <http://x.test/volume> "2"^^<http://www.w3.org/2001/XMLSchema#integer> .
"""
TURTLE = """@prefix : <http://x.test/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:Dune :genre :Space_opera ; :sequel :Messiah ; rdfs:label '"Dune"', "Der Wüstenplanet"@de .
:Messiah :volume 2 .
"""
LINKS = "item_id,uri\n1,http://x.test/Dune\n2,<http://x.test/Messiah>\n3,http://x.test/Emma\n"


def get_short_triples(corpus):
    return {tuple(name.replace("http://x.test/", "") for name in triple) for triple in get_triples(corpus)}


@pytest.mark.parametrize(
    ("suffix", "content"),
    [("nt", N_TRIPLES), ("nt.gz", gzip.compress(N_TRIPLES.encode())), ("ttl", TURTLE)],
    ids=range(3),
)
def test_rdf_with_links(suffix, content, run_import):
    files = {"interactions.csv": LOG, f"triples.{suffix}": content, "links.csv": LINKS}
    corpus, summary = run_import(files, "--links=source/links.csv")
    assert get_short_triples(corpus) == {
        ("item:1", "genre", "entity:Space_opera"),
        ("item:1", "sequel", "item:2"),
        ("item:2", "volume", "entity:2"),
    }
    assert corpus.item_titles == {"1": '"Dune"'} and "Space opera" in corpus.entity_titles.values()
    assert "1 linked entities are in no triple" in summary


def test_iris_as_item_ids_and_reproducible_blank_nodes(run_import):
    files = {
        "interactions.csv": "user,item\na,http://x.test/Dune\n",
        "triples.ttl": TURTLE + ":Dune :by [ :born 1920 ] .",
    }
    triples = get_short_triples(run_import(files)[0])
    assert ("item:Dune", "sequel", "entity:Messiah") in triples and len(triples) == 5
    assert get_short_triples(run_import(files)[0]) == triples


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"triples.nt": N_TRIPLES}, "item_id and entity_id as --links"),
        ({"triples.nt": N_TRIPLES + "<a> <b> c .\n"}, "line 7"),
        ({"triples.nt": ""}, "is empty"),
        ({"triples.rdf": "<rdf/>"}, "Convert it to N-Triples or Turtle"),
        ({"triples.nt": N_TRIPLES, "links.csv": "1,Q5\n"}, "No entity id of --links occurs"),
        ({"triples.nt": N_TRIPLES, "links.csv": "item,uri\n9,Q5\n"}, "No item id of source/links.csv occurs"),
        ({"triples.nt": N_TRIPLES, "links.csv": "item,ref\n1,Q5\n"}, "Name it with the header entity_id"),
    ],
)
def test_invalid_graph_reports_cause(files, message, run_import):
    options = ["--links=source/links.csv"] if "links.csv" in files else []
    run_import({"interactions.csv": LOG} | files, *options, fails=message)


def test_only_links_determine_items(run_import):
    files = {"interactions.csv": LOG, "triples.csv": "head,relation,tail\n7,r,1\n2,r,8\n"}
    files["links.tsv"] = "1\t7\n2\t7\n3\t8\n3\t1\n"
    assert get_triples(run_import(files, "--links=source/links.tsv")[0]) == {
        ("item:1", "r", "item:3"), ("item:2", "r", "item:3"), ("entity:2", "r", "item:3"),
    }  # fmt: skip


def test_links_are_stored_for_later_triples(hcmkr):
    log = pd.DataFrame(
        [(user, (user + step) % 12) for user in range(12) for step in range(5)], columns=["user", "item"]
    )
    graph = pd.DataFrame({"head": [f"Q{item}" for item in range(12)], "relation": "kind", "tail": "mug"})
    links = pd.DataFrame({"item": range(12), "entity": graph["head"]})
    model = recbole_hcmkr.train(
        log, triples=graph, links=links, model="ItemKNN", output="run", **BASE_OPTIONS
    )
    write_files(
        Path(),
        {"new.csv": "head,relation,tail\nQ99,kind,mug\nQ0,kind,jug\nQ7x,kind,mug\n", "links.csv": "99,Q99\n"},
    )
    assert model.add_items(triples="new.csv", links="links.csv") == ["99"]
    hcmkr("update", "run", "--triples=new.csv", "--links=links.csv", "--output=second")
    later = pd.DataFrame({"head": ["Q99"], "relation": "colour", "tail": "red"})
    triples = get_triples(recbole_hcmkr.update("second", triples=later, output="third").snapshot.corpus)
    assert {("item:99", "colour", "entity:red"), ("item:0", "kind", "entity:jug")} < triples
    hcmkr("update", "run", "--attributes=new.csv", "--links=links.csv", "--output=fourth", fails="no effect")


def format_numbered_files(user_count, item_count, heads, header="head"):
    pairs = (f"{index % user_count},{index % item_count}\n" for index in range(max(user_count, item_count)))
    triples = (f"{head},group,g{head % 2}\n" for head in heads)
    return {
        "interactions.csv": "user,item\n" + "".join(pairs),
        "triples.csv": f"{header},relation,tail\n" + "".join(triples),
    }


@pytest.mark.parametrize(
    ("user_count", "item_count", "heads"),
    [(40, 20, range(40)), (20, 40, range(20)), (40, 20, range(0, 40, 3))],
)
def test_numeric_user_heads_are_rejected(user_count, item_count, heads, run_import):
    run_import(format_numbered_files(user_count, item_count, heads), fails="'group' seem to describe users")
    assert len(run_import(format_numbered_files(user_count, item_count, heads, "item_id"))[0].triples)


@pytest.mark.parametrize(
    ("user_count", "item_count", "heads"), [(40, 20, range(22)), (20, 40, range(0, 40, 2))]
)
def test_numeric_item_heads_are_accepted(user_count, item_count, heads, run_import):
    assert len(run_import(format_numbered_files(user_count, item_count, heads))[0].triples) == len(heads)


def test_triples_with_user_heads_are_dropped(run_import):
    files = {"interactions.csv": LOG, "triples.csv": "head,relation,tail\nann,likes,3\n1,kind,mug\n"}
    corpus, summary = run_import(files, "--item_relations=all")
    assert get_triples(corpus) == {("item:1", "kind", "entity:mug")} and "the head is a user" in summary
