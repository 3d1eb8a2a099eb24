"""Each of RecBole's options takes effect in a run, or is named in an error or a warning."""

import json
import logging
import re
from pathlib import Path

import pytest
import torch
import yaml
from recbole.evaluator import smaller_metrics

import recbole_hcmkr
from recbole_hcmkr.data.corpus import TEST, TRAIN, VALID
from recbole_hcmkr.errors import HCMKRError, OptionError
from recbole_hcmkr.options.evaluation import METRICS, VALUE_METRICS, is_higher_better
from recbole_hcmkr.options.registry import RECBOLE_DIRECTORY, get_model_names
from recbole_hcmkr.options.resolve import get_model_defaults, resolve_options
from recbole_hcmkr.options.upstream import get_common_defaults
from recbole_hcmkr.options.values import read_yaml
from recbole_hcmkr.runs.migrations.config_files import upgrade_config_file
from tests.helpers import BASE_OPTIONS, get_pairs, load_split_corpus, make_options, train_run, write_files
from tests.plugin.rated_dataset import RATING_FILTER_OPTIONS, write_rated_dataset
from tests.plugin.wandb_offline import offline_wandb, read_logged_values  # noqa: F401 (a fixture)

ALIASES = [f"alias_of_{name}_id" for name in ("user", "item", "entity", "relation")]
FIELD_PREFIXES = (
    "USER_ID",
    "ITEM_ID",
    "HEAD_ENTITY_ID",
    "TAIL_ENTITY_ID",
    "RELATION_ID",
    "ENTITY_ID",
    "TIME",
)
NON_DEFAULT_VALUES = {
    **dict.fromkeys(("save_dataset", "save_dataloaders", "log_wandb", "require_pow", "repeatable"), True),
    **dict.fromkeys(("enable_scaler", "normalize_all", "kg_reverse_r", "show_progress"), True),
    **dict.fromkeys(("use_gpu", "reproducibility", "shuffle", "valid_metric_bigger", "enable_amp"), False),
    **dict.fromkeys(("dataset_save_path", "dataloaders_save_path", "data_path", "checkpoint_dir"), "other"),
    **dict.fromkeys(("wandb_project", "NEG_PREFIX", "LIST_SUFFIX", "ITEM_LIST_LENGTH_FIELD"), "other"),
    **dict.fromkeys([f"{name}_FIELD" for name in (*FIELD_PREFIXES, "POSITION")], "other"),
    **dict.fromkeys(("RATING_FIELD", "LABEL_FIELD"), "balance"),
    **dict.fromkeys(("worker", "seed", "epochs", "eval_step", "MAX_ITEM_LIST_LENGTH", "eval_batch_size"), 2),
    **dict.fromkeys(("loss_decimal_place", "metric_decimal_place"), 2),
    **{key: ["rating"] for key in (*ALIASES, "numerical_features", "normalize_field")},
    **dict.fromkeys(("user_inter_num_interval", "item_inter_num_interval"), "[20,inf)"),
    "entity_kg_num_interval": "[3,inf)",
    "relation_kg_num_interval": "[61,inf)",
    "gpu_id": "1",
    "state": "ERROR",
    "train_batch_size": 500,
    "learner": "sgd",
    "learning_rate": 0.1,
    "train_neg_sample_args": {"distribution": "popularity"},
    "stopping_step": 0,
    "clip_grad_norm": {"max_norm": 1e-6},
    "weight_decay": 0.1,
    "transform": "mask_itemseq",
    "eval_args": {"split": {"LS": "valid_only"}},
    "metrics": ["MAP"],
    "topk": [3],
    "valid_metric": "MRR@10",
    "field_separator": ";",
    "seq_separator": ";",
    "seq_len": {"tags": 3},
    "threshold": {"rating": 4},
    "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
    "unload_col": {"kg": ["tail_id"]},
    "unused_col": {"inter": ["balance"]},
    "additional_feat_suffix": ["ent"],
    "rm_dup_inter": "last",
    "val_interval": {"age": "[20,inf)"},
    "filter_inter_by_user_or_item": False,
    "preload_weight": {"ent_id": "ent_emb"},
    "discretization": {"rating": {"method": "LD"}},
    "benchmark_filename": ["train", "test"],
}
"""A non-default value for each of RecBole's model-independent keys."""
PREREQUISITES = {
    "TIME_FIELD": {"eval_args.order": "TO"},
    "rm_dup_inter": {"eval_args.order": "TO"},
    "filter_inter_by_user_or_item": {"val_interval": {"year": "[1990,inf)"}},
    "unused_col": {"RATING_FIELD": "balance"},
    "require_pow": {"model": "LightGCN", "preset": "paper", "reg_weight": 0.1},
    "shuffle": {"train_batch_size": 500},
    "kg_reverse_r": {"model": "CFKG"},
    "stopping_step": {"epochs": 3, "learning_rate": 1e-12},
    "eval_step": {"epochs": 2},
}
"""The options without which a key has no effect."""
KEYS_WITHOUT_RESULT_EFFECT = {
    *("gpu_id", "use_gpu", "reproducibility", "enable_amp"),  # they select the hardware and its kernels
    *("eval_batch_size", "NEG_PREFIX"),  # the metrics must not depend on them
    "field_separator",  # a file that lacks it is still read
    *(
        "log_wandb",
        "wandb_project",
        "state",
        "show_progress",
        "loss_decimal_place",
        "checkpoint_dir",
    ),  # tested separately
}
EXPECTED_MESSAGES = {"data_path": "other", "benchmark_filename": "rated.train.inter"}


@pytest.fixture(scope="module")
def rated_directory(tmp_path_factory):
    return write_rated_dataset(tmp_path_factory.mktemp("data") / "rated")


def make_arguments(rated_directory, *arguments):
    return (
        "train",
        "--dataset=rated",
        f"--data_path={rated_directory.parent}",
        "--epochs=1",
        "--threads=1",
        *arguments,
    )


def test_every_common_key_changes_the_result_or_is_reported(rated_directory, caplog):
    files = [
        *RECBOLE_DIRECTORY.glob("properties/quick_start_config/*"),
        RECBOLE_DIRECTORY / "properties/dataset/ml-100k.yaml",
    ]
    assert {
        *get_common_defaults(),
        *(key for file in files for key in read_yaml(file)),
    } == NON_DEFAULT_VALUES.keys()
    outcomes = {}

    def get_outcome(options):
        if (name := json.dumps(options)) not in outcomes:
            result = train_run(
                rated_directory,
                f"run{len(outcomes)}",
                **{"model": "BPR", "epochs": 1, "embedding_size": 8} | options,
            )
            epochs = [(record["loss"], record.get("valid")) for record in result["history"]]
            outcomes[name] = [result["split"], result["graph"], result["test"], epochs]
        return outcomes[name]

    for key in sorted(NON_DEFAULT_VALUES.keys() - KEYS_WITHOUT_RESULT_EFFECT):
        prerequisites = PREREQUISITES.get(key, {})
        baseline = get_outcome(prerequisites)
        caplog.clear()
        try:
            changed = get_outcome(prerequisites | {key: NON_DEFAULT_VALUES[key]})
        except HCMKRError as error:
            assert EXPECTED_MESSAGES.get(key, key) in str(error), key
        else:
            assert (changed != baseline) != (
                f"{key}={NON_DEFAULT_VALUES[key]} has no effect" in caplog.text
            ), key
    assert get_outcome({"eval_batch_size": 2, "NEG_PREFIX": "other"}) == get_outcome({})


def test_every_model_key_is_accepted_or_reported(caplog):
    for file in RECBOLE_DIRECTORY.glob("properties/model/*.yaml"):
        if file.stem in get_model_names():
            assert read_yaml(file).keys() <= get_model_defaults(file.stem).keys(), file.stem
        foreign_keys = read_yaml(file).keys() - get_model_defaults("Pop").keys()
        Path("others.yaml").write_text(yaml.safe_dump(dict.fromkeys(foreign_keys, 1)))
        caplog.clear()
        options = resolve_options({"model": "Pop", "dataset": "any", "config_files": ["others.yaml"]})
        assert not foreign_keys & options.keys() and foreign_keys <= set(
            re.findall(r"[\w-]+", caplog.text)
        ), file.stem


def test_field_separator_is_used():
    directory = write_files(Path("odd"), {"odd.inter": "user_id:token#item_id:token\na,b#1\na,b#2\na,b#3\n"})
    assert load_split_corpus(directory, field_separator="#").user_ids[1:] == ["a,b"]


def test_keys_of_other_models_warn_and_misspelled_keys_raise(rated_directory, hcmkr):
    Path("a.yaml").write_text("embedding_size: 8\nkg_embedding_size: 8\ntopk: 5")
    output = hcmkr(*make_arguments(rated_directory, "--model=Pop", "--config_files=a.yaml"))
    assert "ignored for Pop: embedding_size, kg_embedding_size." in output.err and "recall@5" in output.out
    Path("a.yaml").write_text("embeding_size: 8")
    hcmkr(*make_arguments(rated_directory, "--config_files=a.yaml"), fails="Did you mean 'embedding_size'")


def test_logging_and_output_options(rated_directory, hcmkr):
    stderr = hcmkr(
        *make_arguments(rated_directory, "--model=BPR", "--loss_decimal_place=2", "--checkpoint_dir=saved")
    ).err
    assert "train," in stderr and re.search(r"loss \d\.\d\d,", stderr) and any(Path("saved").iterdir())
    assert not hcmkr(
        *make_arguments(rated_directory, "--model=BPR", "--state=error", "--show_progress=false")
    ).err
    assert logging.getLogger("recbole_hcmkr").level != logging.ERROR


@pytest.mark.usefixtures("offline_wandb")
def test_log_wandb_gets_the_epochs_the_test_and_the_mode(rated_directory):
    options = {"log_wandb": True, "wandb_project": "mine", "eval_args.mode": "uni5"}
    result, values = train_run(rated_directory, "run", model="BPR", epochs=2, **options), read_logged_values()
    assert values["train/train_loss"] == [record["loss"] for record in result["history"]]
    assert values["valid/ndcg@10"] == [record["valid"]["ndcg@10"] for record in result["history"]]
    assert values["summary"]["eval/recall@20"] == result["test"]["recall@20"]
    assert "uni5" in values["tags"] and "mine" in values["project"]


@pytest.mark.parametrize(
    ("overrides", "metrics", "topk", "valid_metric"),
    [
        ({"valid_metric": "MRR@10"}, ["Recall", "NDCG", "MRR"], [10, 20], "MRR@10"),
        ({"valid_metric": "hit@5", "metrics": "NDCG"}, ["NDCG", "Hit"], [10, 20, 5], "hit@5"),
        ({"eval_args.mode": "labeled"}, ["AUC", "LogLoss"], [10, 20], "AUC"),
        ({"protocol": "recbole", "metrics": "Hit", "topk": 5}, ["Hit"], [5], "Hit@5"),
    ],
)
def test_metrics_are_reconciled_with_the_overrides(overrides, metrics, topk, valid_metric):
    options = resolve_options({"dataset": "any"} | overrides)
    assert (options["metrics"], options["topk"], options["valid_metric"]) == (metrics, topk, valid_metric)
    assert resolve_options(options) == options


def test_the_direction_of_each_metric_is_recboles():
    assert {name.lower() for name in METRICS + VALUE_METRICS if not is_higher_better(name)} == set(
        smaller_metrics
    )


@pytest.mark.parametrize("model", ["HCMKR", "NeuMF"])
def test_missing_negatives_raise_and_leave_no_run_directory(model, rated_directory, hcmkr):
    Path("a.yaml").write_text("train_neg_sample_args: None")
    arguments = make_arguments(rated_directory, f"--model={model}", "--config_files=a.yaml", "--output=run")
    hcmkr(*arguments, fails=f"{model} needs sampled negatives")
    assert not Path("run").exists()


@pytest.mark.parametrize(("kind", "splits"), [("valid_only", {TRAIN, VALID}), ("test_only", {TRAIN, TEST})])
def test_leave_one_out_fills_the_requested_split(kind, splits, rated_directory):
    assert set(load_split_corpus(rated_directory, **{"eval_args.split": {"LS": kind}}).splits) == splits


def test_loading_a_side_file_keeps_only_its_ids_as_in_recbole(rated_directory):
    columns = {"inter": ["user_id", "item_id"], "user": ["user_id", "age"], "item": "*"}
    for options in (
        {},
        {"val_interval": {"year": "[1990,inf)", "age": "(0,50]"}},
        {"filter_inter_by_user_or_item": False},
    ):
        actual, expected = (
            load_split_corpus(rated_directory, load_col=columns, protocol=name, **options)
            for name in ("hcmkr", "recbole")
        )
        assert get_pairs(actual) == get_pairs(expected)
        assert ("u69" in actual.user_ids) == ("filter_inter_by_user_or_item" in options)
    with pytest.raises(OptionError, match="load_col excludes the column 'rating'"):
        load_split_corpus(rated_directory, load_col=columns, threshold={"rating": 4})


def test_a_config_file_of_release_0_1_0_keeps_its_graph(rated_directory):
    legacy = make_options(rated_directory).to_dict() | {"load_col": get_common_defaults()["load_col"]}
    del legacy["protocol"]
    assert resolve_options(upgrade_config_file(legacy))["load_col"] is None


def test_protocol_recbole_serves_and_preserves_the_random_state(rated_directory):
    state = torch.get_rng_state()
    corpus = load_split_corpus(rated_directory, protocol="recbole", **RATING_FILTER_OPTIONS)
    assert torch.equal(state, torch.get_rng_state())
    options = (
        BASE_OPTIONS
        | RATING_FILTER_OPTIONS
        | {"dataset": "rated", "data_path": rated_directory.parent, "epochs": 1}
    )
    model = recbole_hcmkr.train(protocol="recbole", **options)
    assert (
        model.result["split"] == corpus.compute_split_fingerprint() and "precision@10" in model.result["test"]
    )
    recommended = set(model.recommend("u1", k=5)["item_id"])
    assert len(recommended) == 5 and not {("u1", item) for item in recommended} & get_pairs(corpus)
