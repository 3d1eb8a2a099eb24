"""The files of research layouts, which have ids in fixed positions and no header."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.data.text import read_text
from recbole_hcmkr.errors import DataError


class IdFile:
    """A file whose lines are split at the regular expression `separator`. Methods raise DataError."""

    def __init__(self, path: Path, encoding: str, separator: str = r"[\s,;]+") -> None:
        self.path = path
        text = pa.array([read_text(path, encoding)], pa.large_string())
        lines = pc.utf8_trim(pc.split_pattern(text, "\n").flatten(), " \t,;").cast(pa.string())
        self.line_numbers = np.flatnonzero(pc.not_equal(lines, "")) + 1
        if not len(self.line_numbers):
            raise DataError(f"{path} is empty.")
        self.fields = pc.split_pattern_regex(lines.take(self.line_numbers - 1), separator)

    def read_columns(self, count: int, integer_columns: tuple[int, ...]) -> list[pa.Array]:
        """Return the `count` columns that every line must have. `integer_columns` must be integers."""
        lengths = pc.list_value_length(self.fields)
        if (row := pc.index(pc.equal(lengths, count), False).as_py()) >= 0:
            raise DataError(
                f"{self.path} line {self.line_numbers[row]}: {lengths[row]} fields, expected {count}."
            )
        columns = [pc.utf8_trim_whitespace(pc.list_element(self.fields, index)) for index in range(count)]
        for index in integer_columns:
            self._require_integers(columns[index], self.line_numbers)
        return columns

    def read_histories(self) -> pa.Table:
        """Return `user_id` and `item_id`, from lines that consist of a user and then that user's items."""
        self._require_integers(self.fields.flatten(), self.line_numbers[pc.list_parent_indices(self.fields)])
        items = pc.list_slice(self.fields, 1)
        users = pc.list_element(self.fields, 0).take(pc.list_parent_indices(items))
        if not len(users):
            raise DataError(f"{self.path} has no line with both a user and an item.")
        return pa.table({"user_id": users, "item_id": items.flatten()})

    def _require_integers(self, values: pa.Array, line_numbers: np.ndarray) -> None:
        if (index := pc.index(pc.ascii_is_decimal(values), False).as_py()) >= 0:
            raise DataError(
                f"{self.path} line {line_numbers[index]}: '{values[index]}' is not an integer. "
                "This file must contain only ids, and no header."
            )


def read_names(path: Path, encoding: str) -> dict[str, str]:
    """Return the original name of each numeric id in a `*_list.txt` file, or nothing if it does not exist.

    The name is the third field if the header has three, and otherwise the first. It may be absent.
    """
    lines = [line.split() for line in read_text(path, encoding).split("\n")] if path.exists() else []
    header = next(filter(None, lines), [])
    names = {}
    for line_number, words in enumerate(lines, 1):
        if not words or (words is header and not any(map(str.isdigit, words))):
            continue
        has_third_field = len(header) > 2 and len(words) > 1
        key, name = (words[1], words[2:] or words[:1]) if has_third_field else (words[-1], words[:-1])
        if not key.isdigit():
            raise DataError(f"{path} line {line_number}: expected an original name and then its numeric id.")
        if name:
            names[key] = " ".join(name)
    return names
