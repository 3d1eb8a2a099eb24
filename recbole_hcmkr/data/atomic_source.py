"""Access to the tables in a directory of atomic files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from recbole_hcmkr.data.corpus import SPLITS, TEST, TRAIN, VALID
from recbole_hcmkr.data.reader_config import ReaderConfig
from recbole_hcmkr.data.tables import ColumnSpec, Table, read_table
from recbole_hcmkr.errors import DataError

EVENT_WEIGHT, EVENT_KIND, TRIPLE_WEIGHT = "event_weight", "event_kind", "triple_weight"
"""Optional columns of `.inter` and `.kg` files."""
TITLE_COLUMN = ColumnSpec(
    "--title_column", ("title movie_title item_title product_title", "name item_name product_name"), False
)


@dataclass
class AtomicSource:
    """The files `directory/NAME.SUFFIX`. `notes` collects messages about dropped and repaired rows."""

    directory: Path
    config: ReaderConfig
    notes: list[str] = field(default_factory=list)

    def get_path(self, suffix: str) -> Path:
        """Return the path of the file with `suffix`, such as `kg` or `train.inter`."""
        return self.directory / f"{self.directory.name}.{suffix}"

    def find_interaction_suffixes(self) -> dict[int, str]:
        """Return the suffix of each split's file. A single TRAIN file is an unsplit dataset."""
        if names := self.config.benchmark_filename:
            splits = (TRAIN, TEST) if len(names) == 2 else (TRAIN, VALID, TEST)
            return {split: f"{name}.inter" for split, name in zip(splits, names, strict=True)}
        if self.get_path("inter").exists() or not self.get_path("train.inter").exists():
            return {TRAIN: "inter"}
        has_valid = self.get_path("valid.inter").exists()
        return {split: f"{name}.inter" for name, split in SPLITS.items() if split != VALID or has_valid}

    def list_files(self) -> list[Path]:
        """Return all files that the corpus depends on."""
        optional_files = map(self.get_path, ("kg", "link", "user", "item", "entity", "import.json"))
        return [
            *map(self.get_path, self.find_interaction_suffixes().values()),
            *filter(Path.exists, optional_files),
        ]

    def get_column_spec(self, option: str, required: bool = True) -> ColumnSpec:
        """Return the spec of the column that an option such as USER_ID_FIELD names."""
        name = getattr(self.config, option)
        return ColumnSpec(f"--{option}", (), required, name or None)

    def read_table(self, suffix: str, **specs: ColumnSpec) -> Table:
        """Return the file `suffix` with the columns in `specs` assigned to their roles."""
        encoding, separator = self.config.encoding, self.config.field_separator
        table = read_table(self.get_path(suffix), specs, encoding=encoding, atomic_separator=separator)
        self.notes += table.notes
        return table

    def read_titles(self, kind: str, ids: Sequence[str]) -> dict[str, str]:
        """Return the non-empty titles of `ids` from the optional file `kind`: `item` or `entity`."""
        if not self.get_path(kind).exists():
            return {}
        id_spec = self.get_column_spec(f"{kind.upper()}_ID_FIELD")
        titles = try_read_titles(lambda: self.read_table(kind, id=id_spec, title=TITLE_COLUMN), self.notes)
        return {name: titles[name] for name in ids if titles.get(name)}


def try_read_titles(read: Callable[[], Table], notes: list[str]) -> dict[str, str]:
    """Return `title` by `id` from the table `read()`. Titles affect no metric, so an error becomes a note."""
    try:
        columns = read().columns
    except DataError as error:
        notes.append(f"Titles are ignored: {error}")
        return {}
    return (
        dict(zip(columns["id"].to_pylist(), columns["title"].to_pylist(), strict=True))
        if "title" in columns
        else {}
    )
