"""Property test of the options' YAML serialization."""

from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from recbole_hcmkr.options.values import dump_yaml, read_yaml

TEXTS = st.text(st.characters(exclude_categories=["Cc", "Cs", "Zl", "Zp"]))
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS


@given(st.dictionaries(st.from_regex(r"[a-z_]+", fullmatch=True), SCALARS | st.lists(SCALARS, max_size=3)))
def test_options_round_trip_through_yaml(options):
    Path("config.yaml").write_bytes(dump_yaml(options))
    assert read_yaml(Path("config.yaml")) == options
