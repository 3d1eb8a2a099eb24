"""Parsing and validating the options of the command line."""

import json
from pathlib import Path

import pytest

from recbole_hcmkr import load
from recbole_hcmkr.cli.arguments import parse_options
from recbole_hcmkr.experiments.spec import read_sweep
from tests.helpers import read_code_blocks, run_python


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--contrast_wieght=0.1", "Did you mean 'contrast_weight'"),
        ("--model=HCMRK", "Did you mean 'HCMKR'"),
        ("--model=SASRec", "sequential"),
        ("--model=FM", "context-aware"),
        ("--model=recbole.model.sequential_recommender:GRU4Rec", "sequential"),
        ("--model=nowhere:Model", "Cannot import"),
        ("--geometry=flat", "'lorentz' or 'euclidean'"),
        ("--learning_rate=-1", "greater than 0"),
        ("--dropout=nan", "dropout=nan"),
        ("--contrast_layers=[1,7]", "0 to 3"),
        ("--valid_metric=Recall", "not among"),
        ("--valid_metric=MMR@10", "'MMR' is not a metric"),
        ("--eval_args.mode=uni", "uniN or popN"),
        ("--metrics=AUC", "--eval_args.mode=labeled"),
        ("--metrics=AUC,Recall", "one kind"),
        ("--kg_embedding_size=8", "belongs to another model"),
        ("--neg_sampling={uniform: 1}", "replaced it with train_neg_sample_args"),
        ("--config_files=missing.yaml", "missing.yaml"),
        ("--seed=__import__('pathlib').Path('ran').touch()", "integer"),
        ("stray", "Unexpected argument"),
    ],
)
def test_an_invalid_option_gives_one_message_and_writes_nothing(argument, message, hcmkr):
    assert hcmkr("train", "--dataset=ml-100k", argument, fails=message).err.count("\n") == 1
    assert not list(Path.cwd().iterdir())


def test_an_unknown_data_set_gets_a_suggestion_and_leaves_no_directory(hcmkr):
    hcmkr("train", "--dataset=ml100k", "--output=run", fails="Did you mean 'ml-100k'")
    assert not Path("run").exists()


def test_values_are_parsed_by_type_and_later_sources_take_precedence():
    Path("a.yaml").write_text("epochs: 5\nlearning_rate: 1e-3\nseed: 1")
    Path("b.yaml").write_text("epochs: 6")
    overrides = parse_options(
        ["--config_files=a.yaml,b.yaml", "--seed", "2", "--dataset=2024-10", "--refit", "--topk=[5]"]
    )
    assert overrides == {
        "epochs": 6,
        "learning_rate": 0.001,
        "seed": 2,
        "dataset": "2024-10",
        "refit": True,
        "topk": [5],
    }


def test_help_and_option_errors_load_neither_torch_nor_ray(tmp_path):
    run_python(
        """
import contextlib, sys
from recbole_hcmkr.cli import COMMANDS, main
for name in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([name, "--help"])
for command in (["train"], ["leaderboard"], ["sweep", "tune"]):
    assert main([*command, "--dataset=ml-100k", "--epoks=1"])
assert not {"torch", "ray", "pandas"} & set(sys.modules)
""",
        tmp_path,
    )


def test_the_documented_augmentation_trains(tiny, hcmkr):
    Path("my_model.py").write_text(read_code_blocks("docs/how-to/extend.md", "python")[0])
    common = (
        "train",
        "--dataset=tiny",
        f"--data_path={tiny.parent}",
        "--model=my_model:NoisyHCMKR",
        "--epochs=2",
    )
    for noise in ("0.0", "0.5"):
        hcmkr(*common, f"--noise={noise}", f"--output={noise}")
    first, second = (json.loads(Path(noise, "result.json").read_text()) for noise in ("0.0", "0.5"))
    assert first["history"][0]["loss"] < second["history"][0]["loss"]


def test_the_documented_recbole_model_trains_with_the_options_of_its_yaml(tiny, hcmkr):
    Path("my_mf.py").write_text(read_code_blocks("docs/how-to/extend.md", "python")[2])
    Path("MyMF.yaml").write_text(read_code_blocks("docs/how-to/extend.md", "yaml")[1])
    data_flags = ("--dataset=tiny", f"--data_path={tiny.parent}")
    hcmkr("train", *data_flags, "--model=my_mf:MyMF", "--epochs=5", "--output=run")
    result = json.loads(Path("run/result.json").read_text())
    assert result["config"]["factors"] == 32
    assert result["history"][-1]["loss"] < result["history"][0]["loss"]


def test_the_documented_scorer_trains_with_the_options_of_its_yaml(tiny, hcmkr):
    Path("my_scorer.py").write_text(read_code_blocks("docs/how-to/extend.md", "python")[1])
    Path("my_scorer.yaml").write_text(read_code_blocks("docs/how-to/extend.md", "yaml")[0])
    common = (
        "train",
        "--dataset=tiny",
        f"--data_path={tiny.parent}",
        "--model=my_scorer:Damped",
        "--refit=all",
    )
    hcmkr(*common, "--output=default")
    hcmkr(*common, "--power=2", "--output=steep")
    hcmkr(*common, "--power=high", fails="should be a number")
    default, steep = (load(name, model="my_scorer:Damped") for name in ("default", "steep"))
    assert (
        default.result["valid"]["ndcg@20"] > steep.result["valid"]["ndcg@20"]
        and len(default.recommend("1")) == 20
    )
    assert read_sweep("tune", {}, {"model": "my_scorer:Damped", "dataset": "tiny"}).space.keys() == {"power"}
