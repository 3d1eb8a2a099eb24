"""The baselines' defaults and `auto` rules, and how subclasses inherit them."""

from dataclasses import replace
from pathlib import Path

import pytest
import scipy.sparse as sp
import torch

from recbole_hcmkr.errors import DataError
from recbole_hcmkr.options.registry import get_model_spec
from recbole_hcmkr.options.resolve import get_model_defaults
from recbole_hcmkr.options.upstream import read_property_file
from recbole_hcmkr.runs.auto_options import resolve_auto_options
from recbole_hcmkr.training.initialization import get_embedding_tables
from tests.baselines.helpers import import_upstream_class, score_all_users
from tests.helpers import build_model, make_options


def define_upstream_subclass(name, monkeypatch):
    subclass = type("UserModel", (import_upstream_class(name),), {"__module__": __name__})
    monkeypatch.setitem(globals(), "UserModel", subclass)
    return f"{__name__}:UserModel"


@pytest.mark.parametrize("name", ["BPR", "NeuMF", "CFKG", "CKE", "KGAT", "KGCN", "KGNNLS", "RippleNet"])
def test_only_the_fast_preset_overrides_upstream_defaults(name):
    upstream = read_property_file("overall") | read_property_file(f"model/{name}")
    paper, spec = get_model_defaults(name, "paper"), get_model_spec(name)
    assert all(paper[key] == upstream[key] for key in spec.presets["fast"].keys() & upstream.keys())
    options = make_options(Path("in-memory"), model=name)
    small, large = (
        spec.load_class().auto_settings(options, sp.eye_array(size, format="csr")) for size in (10**4, 10**6)
    )
    assert small["train_batch_size"] < large["train_batch_size"]
    assert small["weight_decay"] > large["weight_decay"] > 0


@pytest.mark.parametrize("name", ["BPR", "NeuMF", "LightGCN", "SGL", "CFKG", "CKE", "KGAT", "KGCN", "KGIN"])
def test_an_upstream_subclass_inherits_the_baselines_options(name, tiny, tiny_corpus, monkeypatch):
    overrides = (
        {"hard_negatives": 0} if "hard_negatives" in get_model_defaults(name) else {}
    )  # the upstream loss has none
    expected = resolve_auto_options(make_options(tiny, model=name, **overrides), tiny_corpus)
    subclass = define_upstream_subclass(name, monkeypatch)
    actual = resolve_auto_options(make_options(tiny, model=subclass), tiny_corpus)
    assert all(actual[key] == expected[key] != "auto" for key in get_model_spec(name).presets["fast"])


@pytest.mark.parametrize("name", ["EASE", "ItemKNN"])
def test_an_upstream_subclass_of_a_reimplemented_model_has_upstream_options(name, monkeypatch):
    defaults = get_model_defaults(define_upstream_subclass(name, monkeypatch))
    assert read_property_file(f"model/{name}").items() <= defaults.items()


def test_a_knowledge_model_rejects_a_corpus_without_triples(tiny_corpus):
    with pytest.raises(DataError, match="knowledge graph"):
        build_model(replace(tiny_corpus, triples=tiny_corpus.triples[:0]), model="KGAT")


@pytest.mark.parametrize("name", ["NeuMF", "KGCN", "KGNNLS"])
def test_with_als_initialization_scores_start_as_inner_products_and_training_stops_sooner(name, tiny_corpus):
    config, _, model = build_model(tiny_corpus, model=name, init="als")
    users, items = (torch.nn.init.normal_(table, std=0.2).detach() for table in get_embedding_tables(model))
    scores, expected = score_all_users(model, config), users[1:] @ items[1 : model.n_items].T
    scores = scores.logit() if name == "NeuMF" else scores
    assert torch.corrcoef(torch.stack([scores.flatten(), expected.flatten()]))[0, 1] > 0.9
    assert config["stopping_step"] < build_model(tiny_corpus, model=name, init="random")[0]["stopping_step"]


@pytest.mark.parametrize("name", ["BPR", "CKE", "CFKG"])
def test_factor_models_from_als_stop_sooner_and_rank_by_inner_products(name, tiny_corpus):
    config, _, model = build_model(tiny_corpus, model=name, init="als")
    random_config = build_model(tiny_corpus, model=name, init="random")[0]
    assert config["stopping_step"] < random_config["stopping_step"] == 30
    if name == "CFKG":
        assert (model.loss_function, random_config["loss_function"]) == ("inner_product", "transe")


@pytest.mark.parametrize("name", ["MCCLK", "CFKG"])
def test_learning_rate_is_lower_from_als_unless_it_is_set(name, tiny_corpus):
    def get_learning_rate(**options):
        return build_model(tiny_corpus, model=name, **options)[0]["learning_rate"]

    assert get_learning_rate(init="als") < get_learning_rate(init="random")
    assert get_learning_rate(init="als", learning_rate=0.3) == 0.3
