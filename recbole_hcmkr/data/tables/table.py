"""A table of strings, and the assignment of its columns to roles."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.errors import DataError, truncate_text

LIST_SEPARATOR = "\x1f"
"""Separates the values of a cell that the source format stores as a list."""
SAMPLE_ROWS = 1000
MAX_COLUMNS = 2000
_ATOMIC_TYPE = re.compile(r"(?i):\s*((?:token|float)(?:_seq)?)\s*$")


class UnusableColumnError(DataError):
    """A column cannot be used for `reason`. Readers skip it unless it is required."""

    def __init__(self, table_name: str, column_name: str, reason: str) -> None:
        super().__init__(f"{table_name}, column '{column_name}': {reason}.")
        self.reason = reason


def validate_column_count(table_name: str, column_count: int) -> None:
    """Raise DataError if `column_count` exceeds MAX_COLUMNS."""
    if column_count > MAX_COLUMNS:
        raise DataError(
            f"{table_name} has {column_count:,} columns; the limit is {MAX_COLUMNS:,}. Remove unused "
            "columns, or put each item's tags or vector into one column, as in a|b|c."
        )


def split_atomic_type(name: str) -> tuple[str, str]:
    """Return a column's name and its RecBole type, if any: `class:token_seq` gives class and token_seq."""
    match = _ATOMIC_TYPE.search(name)
    return (name[: match.start()], match[1].lower()) if match else (name, "")


@lru_cache(4 * MAX_COLUMNS)
def normalize_name(name: str) -> str:
    """Return the form in which names are compared: `User ID`, `userId` and `user_id:token` are equal."""
    return re.sub(r"[\W_]", "", split_atomic_type(name)[0]).casefold()


def tokenize_name(name: str) -> set[str]:
    """Return the lower-case words of a column name: `InvoiceDate` gives invoice and date."""
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


@dataclass(frozen=True)
class ColumnSpec:
    """The rule that identifies a column by its name."""

    flag: str
    """The command-line option that sets `explicit_name`."""
    alias_groups: tuple[str, ...]
    """Groups of space-separated names, in descending priority."""
    required: bool = True
    explicit_name: str | None = None

    @classmethod
    def from_optional_name(cls, name: str) -> Self:
        """Return the spec of an optional column with exactly this `name`."""
        return cls(name, (), required=False, explicit_name=name)

    @property
    def option_name(self) -> str:
        """The `flag` without its dashes."""
        return self.flag.removeprefix("--")

    def with_explicit_name(self, name: str | None) -> Self:
        """Return a spec that requires the column `name`, or this spec if `name` is empty."""
        return replace(self, explicit_name=name, required=True) if name else self

    def with_preferred_name(self, name: str | None) -> Self:
        """Return a spec with `name` as its first alias, or this spec if `name` is empty."""
        return replace(self, alias_groups=(normalize_name(name), *self.alias_groups)) if name else self

    def find_matches(self, header: Sequence[str]) -> list[int]:
        """Return the indices of the highest-priority matches in `header`. Several indices are a tie."""
        normalized = [normalize_name(name) for name in header]
        for group in [[self.explicit_name]] if self.explicit_name else map(str.split, self.alias_groups):
            aliases = set(map(normalize_name, group))
            if matches := [
                index for index, name in enumerate(normalized) if header[index] and name in aliases
            ]:
                exact = [index for index in matches if header[index] in group]
                return exact if exact and len({normalized[index] for index in matches}) == 1 else matches
        return []


@dataclass
class Table:
    """A table whose columns are loaded lazily. Every cell is a trimmed string, and an empty cell is ''."""

    name: str
    header: list[str]
    row_count: int
    load_column: Callable[[int, int], pa.ChunkedArray]
    """Takes a column index and a maximum number of rows."""
    locate_row: Callable[[int], str] = lambda row: f"row {row + 1}"
    notes: list[str] = field(default_factory=list)
    roles: dict[str, int] = field(default_factory=dict)
    """The column index of each role."""
    columns: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    """The cells of each role."""

    def __post_init__(self) -> None:
        validate_column_count(self.name, len(self.header))

    def __len__(self) -> int:
        return self.row_count

    def get_column_name(self, role: str) -> str:
        """Return the header of the column assigned to `role`."""
        return self.header[self.roles[role]]

    def require_rows(self) -> None:
        """Raise DataError if the table is empty."""
        if not self.row_count:
            raise DataError(f"{self.name} has a header but no rows.")

    def reject_rows(self, role: str, mask: np.ndarray | pa.ChunkedArray, message: str) -> None:
        """Raise DataError for the first row in `mask`, if any. `{cell}` in `message` is its `role` cell."""
        for row in np.flatnonzero(mask)[:1].tolist():
            message = message.replace("{cell}", truncate_text(self.columns[role][row]))
            raise DataError(f"{self.name} {self.locate_row(row)}: {message}")

    def reject_sequences(self, role: str) -> None:
        """Raise DataError for a cell with several values, if the column `role` is typed like `token_seq`."""
        if split_atomic_type(name := self.get_column_name(role))[1].endswith("_seq"):
            self.reject_rows(
                role,
                pc.match_substring(self.columns[role], " "),
                f"the column '{name}' has the sequence '{{cell}}', but must have one value in each row. "
                "Write one row for each value.",
            )

    def list_unassigned_columns(self) -> list[int]:
        """Return the indices of the columns without a role."""
        return [index for index in range(len(self.header)) if index not in self.roles.values()]

    def sample_column(self, index: int) -> list[str]:
        """Return the first SAMPLE_ROWS cells of a column, or none if it is unusable."""
        try:
            return list(self.load_column(index, SAMPLE_ROWS).to_pylist())
        except UnusableColumnError:
            return []

    def find_candidates(self, spec: ColumnSpec) -> list[int]:
        """Return the indices of the unassigned columns that match `spec` best."""
        return spec.find_matches(
            ["" if index in self.roles.values() else name for index, name in enumerate(self.header)]
        )

    def assign_roles(self, specs: Mapping[str, ColumnSpec]) -> Self:
        """Call `assign_role` for each of `specs` in order, and return this table."""
        missing = {
            role: spec for role, spec in specs.items() if spec.required and not self.find_candidates(spec)
        }
        if missing:
            raise self._build_missing_column_error(missing)
        for role, spec in specs.items():
            self.assign_role(role, spec, self.find_candidates(spec))
        return self

    def assign_role(self, role: str, spec: ColumnSpec, candidates: Sequence[int]) -> None:
        """Load the one column in `candidates` as `role`. Raise DataError if ambiguous or missing."""
        if len(candidates) > 1:
            names = " and ".join(f"'{self.header[index]}'" for index in candidates)
            raise DataError(f"{self.name}: {names} could each be the {role} column. Choose with {spec.flag}.")
        if candidates:
            self.roles[role], self.columns[role] = candidates[0], self.load_column(candidates[0], len(self))
            if spec.required and role != "title":
                self.reject_sequences(role)
        elif spec.required:
            raise self._build_missing_column_error({role: spec})

    def _build_missing_column_error(self, specs: Mapping[str, ColumnSpec]) -> DataError:
        expected = " and no ".join(
            f"column '{spec.explicit_name}'" if spec.explicit_name else f"{role} column"
            for role, spec in specs.items()
        )
        names = ", ".join(repr(name[:40]) for name in self.header[:20])
        flags = " and ".join(spec.flag for spec in specs.values())
        return DataError(
            f"{self.name}: no {expected} in the header ({names}). "
            f"Name {'them' if len(specs) > 1 else 'it'} with {flags}."
        )
