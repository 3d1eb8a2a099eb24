"""Serving starts quickly because it imports few libraries."""

from pathlib import Path

from tests.helpers import run_python, train_run


def test_serving_imports_no_unused_library(tiny):
    train_run(tiny, "run", epochs=1)
    code = """
import sys
from recbole_hcmkr.cli import main

main(["recommend", "run", "--users=1", "--output=lists.tsv"])
unused = "sklearn", "numba", "ray", "implicit", "torch._dynamo", "scipy.special"
print([name for name in unused if name in sys.modules])
from recbole.evaluator.metrics import mean_absolute_error
print(mean_absolute_error([1, 2], [2, 4]))
"""
    assert run_python(code, Path.cwd()).split() == ["[]", "1.5"]
