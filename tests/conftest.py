from typing import NamedTuple

import pytest
import torch
from hypothesis import HealthCheck, settings

from benchmarks.synthetic import DatasetShape, write_atomic_files
from recbole_hcmkr.cli import main
from recbole_hcmkr.ensemble import models
from recbole_hcmkr.ensemble.budget import QUICK, THOROUGH
from tests.helpers import load_split_corpus

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

TINY = DatasetShape(
    user_count=120,
    item_count=90,
    interaction_count=1800,
    entity_count=60,
    triple_count=400,
    relation_count=3,
    topic_count=6,
)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The directory of a small generated data set with latent topics."""
    return write_atomic_files(tmp_path_factory.mktemp("data") / "tiny", TINY)


@pytest.fixture(scope="session")
def tiny_corpus(tiny):
    return load_split_corpus(tiny)


@pytest.fixture(autouse=True)
def _isolate_test(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)
    torch.autograd.set_detect_anomaly(False)  # importing RecBole's sequential models turns it on


@pytest.fixture(scope="module", autouse=True)
def _use_quick_ranker_schedule(request):
    """Rankers take the quick schedule, except in the tests of their own accuracy and in other processes."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.stem not in ("test_ensemble", "test_plus", "test_large_data"):
            patch.setattr(models, "THOROUGH", THOROUGH._replace(linear=QUICK.linear, network=QUICK.network))
        yield


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def hcmkr(capsys):
    """Run the CLI in this process. With `fails`, it must exit non-zero with that text on stderr."""

    def run_command(*arguments, fails=None):
        capsys.readouterr()
        result = CommandResult(main(list(map(str, arguments))), *capsys.readouterr())
        assert bool(result.status) == (fails is not None), result.err
        assert (fails or "") in result.err
        return result

    return run_command
