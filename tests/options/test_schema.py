"""`RunOptions`, and the documentation of the schemas' options."""

import json
import pickle
import re

import pytest

from recbole_hcmkr.options.registry import get_model_names, get_model_spec
from recbole_hcmkr.options.resolve import resolve_options
from recbole_hcmkr.options.schema import CommonSchema, RunOptions
from tests.helpers import ROOT


@pytest.fixture
def options():
    return resolve_options({"dataset": "d", "topk": "5,7", "eval_args.order": "TO", "dropout": 0})


def test_run_options_have_typed_attributes_and_json_items(options):
    assert (options.topk, options.eval_args.order, options.RATING_FIELD) == ([5, 7], "TO", "rating")
    assert options["eval_args"]["order"] == "TO" and options["dropout"] == 0.0
    assert json.loads(json.dumps(options.to_dict())) == options == pickle.loads(pickle.dumps(options))


def test_run_options_are_immutable(options):
    expected = options.to_dict()
    with pytest.raises(AttributeError, match="immutable"):
        options.seed = 1
    with pytest.raises(TypeError):
        options["seed"] = 1
    options["topk"].append(9)
    options.to_dict()["eval_args"]["order"] = "RO"
    assert (options | {"seed": 1}).seed == 1 and ({"seed": 1} | options).seed == expected["seed"]
    assert options == expected and options.topk == [5, 7]


def test_stored_values_are_not_converted(options):
    stored = options.to_dict() | {"learning_rate": 1, "train_neg_sample_args": {"alpha": 1}}
    assert json.dumps(RunOptions(stored).to_dict()) == json.dumps(stored)


def test_the_docs_name_every_option():
    pages = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    schemas = filter(None, (get_model_spec(name).load_schema() for name in get_model_names()))
    keys = {key for schema in (CommonSchema, *schemas) for key in schema.model_fields}
    assert keys <= set(re.findall(r"`-*(\w+)", pages))
