"""Runs on two datasets, and their reports, built once for all report tests."""

import json

import pytest

from recbole_hcmkr.cli import main
from recbole_hcmkr.reports.leaderboard import report
from recbole_hcmkr.reports.model_results import get_failure_path, write_tuning_record
from tests.helpers import copy_dataset, generate_log, make_options, train_run
from tests.reports.helpers import DATASET, LABEL, MODEL, SEEDS


@pytest.fixture(scope="session")
def workspace(tiny, tmp_path_factory):
    """A directory with `runs/a` on DATASET, `runs/b` on `log`, and the reports `one` (of a) and `both`."""
    root = tmp_path_factory.mktemp("reports")
    dataset, log = copy_dataset(tiny, root / DATASET), root / "log"
    generate_log()[0].to_csv(root / "log.csv", index=False)
    main(["import", f"--interactions={root / 'log.csv'}", "--name=log", f"--data_path={root}"])
    (root / "=my_model.py").write_text(
        "from recbole_hcmkr.model import HCMKR\nclass Custom_Model(HCMKR): pass"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root)
        for seed in SEEDS:
            train_run(dataset, root / f"runs/a/custom-{seed}", model=MODEL, seed=seed, epochs=4)
            train_run(dataset, root / f"runs/a/Pop-{seed}", model="Pop", seed=seed)
            train_run(dataset, root / f"runs/a/EASE-{seed}", model="EASE", seed=seed)
            train_run(dataset, root / f"runs/a/BPR-{seed}", model="BPR", seed=seed, time_budget=1e-9)
        train_run(dataset, root / "runs/a/ItemKNN-1", model="ItemKNN", seed=1)
        options = {"seed": 1, "refit": False}
        for model in ("ItemBlend", "RecentPop", "Pop"):
            train_run(log, root / f"runs/b/{model}", model=model, **options)
        train_run(log, root / "runs/b/EASE", model="EASE", reg_weight=77, **options)
        write_tuning_record(root / "runs/b/EASE", 20, {"reg_weight": 77})
        failure = {
            "options": dict(make_options(log, model="BPR", **options)),
            "reason": "Out of <memory>. " * 8,
        }
        get_failure_path(root / "runs/b/BPR").write_text(json.dumps(failure))
        report(root / "runs", root / "both", names={MODEL: LABEL, "log": "A log"}, trust_code=True)
        report(root / "runs/a", root / "one")
    return root
