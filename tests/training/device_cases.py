"""Training, resuming and serving on a device, compared with the CPU."""

from contextlib import suppress
from copy import deepcopy
from importlib.util import find_spec

import numpy as np
from torch.testing import assert_close

from benchmarks.synthetic import DatasetShape, write_atomic_files
from recbole_hcmkr import load, train, update
from recbole_hcmkr.options.registry import get_model_names
from recbole_hcmkr.runs.directory import RunDirectory
from recbole_hcmkr.runs.pipeline import Pipeline, complete_run
from recbole_hcmkr.scoring.abilities import has_ability
from recbole_hcmkr.scoring.predictor import Predictor
from recbole_hcmkr.scoring.protocols import FitContext
from recbole_hcmkr.training.state import seed_everything
from tests.helpers import BASE_OPTIONS, build_unfitted_scorer, generate_log, load_split_corpus, make_options

HCMKR_MODELS = ["HCMKR-C", "HCMKR-D", "HCMKR-P", "HCMKRPlus"]
# The pipeline and serving code is the same for all models, so few of them go through it.
CASES = [
    *(
        f"scorer/{name}"
        for name in sorted(set(get_model_names().values()))
        if name != "NCL" or find_spec("faiss")
    ),
    *(f"log/{name}" for name in ("HCMKR", "HCMKRPlus", "BPR")),
    *(f"run/{name}" for name in ("HCMKR", "EASE")),
    "scorer/tests.model.variants:DistanceScore",
]
SHAPE = DatasetShape(
    user_count=30,
    item_count=40,
    interaction_count=300,
    entity_count=20,
    triple_count=120,
    relation_count=2,
    topic_count=3,
)
USERS = np.array([1, 0, 2])


def run_case(case, directory, device):
    kind, model = case.split("/")
    {"scorer": check_scorer, "run": check_resumed_run, "log": check_event_log}[kind](model, directory, device)


def interrupt(record):
    raise KeyboardInterrupt


def assert_same_scores(predictors):
    scores = []
    for predictor in predictors:
        seed_everything(0)
        scores.append(predictor.score(USERS).cpu())
    assert_close(*scores, rtol=1e-3, atol=1e-4)


def check_scorer(model, directory, device):
    corpus = load_split_corpus(write_atomic_files(directory / "data", SHAPE))
    _, valid, scorer = build_unfitted_scorer(corpus, model=model, epochs=2, use_gpu=True)
    assert not hasattr(scorer, "config") or str(scorer.config["device"]) == device
    checkpoints = []
    with suppress(KeyboardInterrupt):
        scorer.fit(
            valid, FitContext(save=lambda saved: checkpoints.append(deepcopy(saved)), on_epoch=interrupt)
        )
    if checkpoints:
        scorer.fit(valid, FitContext(resume_from=checkpoints[0]))
    loaded = [build_unfitted_scorer(corpus, model=model, use_gpu=flag)[2] for flag in (True, False)]
    for copy in loaded:
        copy.load_state_dict(scorer.state_dict())
    assert_same_scores(Predictor(copy, valid.train) for copy in loaded)
    predictor = Predictor(loaded[0], valid.train)
    if has_ability(predictor.scorer, "histories"):
        predictor.score(USERS, predictor.get_histories(USERS))
    if has_ability(predictor.scorer, "explanations"):
        predictor.explain(1, 1)
    if has_ability(predictor.scorer, "vectors"):
        predictor.scorer.vectors()


def check_resumed_run(model, directory, device):
    dataset, output = write_atomic_files(directory / "data", SHAPE), str(directory / "run")
    run = RunDirectory.create(make_options(dataset, model=model, output=output, epochs=2, use_gpu=True))
    pipeline = Pipeline(run)
    pipeline.on_epoch = interrupt
    with suppress(KeyboardInterrupt):
        pipeline.run_stages()
    assert complete_run(run)["device"] == device
    check_serving(output)


def check_event_log(model, directory, device):
    sales, catalogue = generate_log(users=40, items=30)
    sales, output = sales.sort_values("date"), str(directory / "run")
    options = BASE_OPTIONS | {"model": model, "epochs": 1, "use_gpu": True, "metrics": ["Recall", "GAUC"]}
    assert train(sales[:-40], catalogue, output=output, **options).result["device"] == device
    recommender = check_serving(output)
    recommender.recommend(k=100, repeats="include", where={"colour": "red"})
    recommender.export(directory / "export")
    update(output, sales[-40:], output=directory / "updated", use_gpu=True).recommend(k=5)


def check_serving(output):
    recommender, on_cpu = (load(output, use_gpu) for use_gpu in (True, False))
    predictor = recommender.snapshot.predictor
    assert_same_scores([predictor, on_cpu.snapshot.predictor])
    user, items = recommender.users[0], recommender.items[:3]
    recommender.recommend([user, "unknown user"], k=5)
    recommender.recommend(history=items, k=5)
    recommender.similar_items(items[0], k=3)
    if has_ability(predictor.scorer, "explanations"):
        recommender.explain(user, recommender.recommend(user, k=1)["item_id"].iloc[0])
    return recommender
