"""The source digest changes with the code that results depend on, and only with that."""

from pathlib import Path

import pytest

from recbole_hcmkr.options import model_source
from recbole_hcmkr.options.model_source import compute_source_digest, has_user_code_changed, read_user_files
from tests.helpers import write_files

SOURCE = '''"""A module."""
LIMIT = 1
"""An attribute."""

def check(value):
    """A function."""
    if value:  # a comment
        print("# text")
    return value
'''


@pytest.mark.parametrize(
    ("package", "old", "new", "is_changed"),
    [
        ("model", "A module", "The module", False),
        ("model", '"""An attribute."""', "", False),
        ("model", "A function.", "A function.\n\n    More.\n    ", False),
        ("model", "  # a comment", "\n\n        # another comment", False),
        ("model", "LIMIT = 1", "LIMIT = 2", True),
        ("model", "# text", "# other text", True),
        ("model", "    return", "        return", True),
        ("reports", "LIMIT = 1", "LIMIT = 2", False),
    ],
)
def test_builtin_code_counts_without_docstrings_and_comments(
    package, old, new, is_changed, tmp_path, monkeypatch
):
    digests = []
    for name, text in (("old", SOURCE), ("new", SOURCE.replace(old, new))):
        write_files(tmp_path / name / package, {"module.py": text})
        monkeypatch.setattr(model_source, "_PACKAGE", tmp_path / name)
        digests.append(compute_source_digest("HCMKR"))
    assert (digests[0] != digests[1]) == is_changed


def test_a_user_model_counts_with_its_imports_and_its_yaml(tmp_path, monkeypatch):
    files = {
        "digested/__init__.py": "",
        "digested/models.py": "from . import layers\nclass Model: pass",
        "digested/models.yaml": "defaults: {a: 1}",
        "digested/layers.py": "def build():\n    import digested_helper",
        "digested_helper.py": "A = 1",
        "unrelated.py": "",
    }
    Path("digested").mkdir()
    write_files(Path(), files)
    monkeypatch.syspath_prepend(tmp_path)
    model = "digested.models:Model"
    assert set(read_user_files(model)) == set(files) - {"unrelated.py"}
    for name, text in files.items():
        digest = compute_source_digest(model)
        Path(name).write_text(text + "\n# edited")
        assert (
            (compute_source_digest(model) != digest)
            == has_user_code_changed(model, digest)
            == (name != "unrelated.py")
        )
    assert read_user_files("HCMKR") == {}
