from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.experiments.helpers import open_shared_cluster


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """The shared cluster, whose nodes cannot read the tests' files. Mark its users with SHARED_CLUSTER."""
    with open_shared_cluster(hidden_directory=tmp_path_factory.getbasetemp()) as shared_cluster:
        yield shared_cluster


@pytest.fixture
def marker_directory():
    """A directory that workers can write to."""
    with TemporaryDirectory() as directory:
        yield Path(directory)
