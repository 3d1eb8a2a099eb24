"""The state that the readers of events, attributes and triples have in common."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from recbole_hcmkr.data.importing.options import ImportOptions
from recbole_hcmkr.data.importing.settings import ImportSettings
from recbole_hcmkr.data.tables import ColumnSpec, HeaderFallback, Source, Table, read_table
from recbole_hcmkr.errors import OptionError


@dataclass(frozen=True)
class ImportContext:
    """The options and settings with which tables are read."""

    options: ImportOptions
    settings: ImportSettings
    is_fitting: bool = True
    """True for an import, which fills in `settings`. False for later rows, which only follow them."""
    used_headers: set[str] = field(default_factory=set)
    """The options, such as `attribute_header`, that have named the columns of a table."""

    def resolve_specs(self, specs: Mapping[str, ColumnSpec]) -> dict[str, ColumnSpec]:
        """Return `specs` with stored and explicit column names, without optional ones set to `none`."""
        return {
            role: spec.with_preferred_name(self.settings.columns.get(spec.option_name)).with_explicit_name(
                name
            )
            for role, spec in specs.items()
            if (name := getattr(self.options, spec.option_name)) != "none" or spec.required
        }

    def read_table(
        self,
        source: Source,
        specs: Mapping[str, ColumnSpec],
        header_option: str,
        detect_names: Callable[[str], Sequence[str]] | None = None,
    ) -> Table:
        """Return the table in `source`. `header_option` or `detect_names` provides a missing header."""
        fallback = HeaderFallback(f"--{header_option}", getattr(self.options, header_option), detect_names)
        table = read_table(source, specs, encoding=self.options.encoding, fallback=fallback)
        if table.header == fallback.names:
            self.used_headers.add(header_option)
        return table

    def reject_unused_headers(self) -> None:
        """Raise OptionError if an option names columns, but every table that it applies to has a header."""
        for option in ("header", "attribute_header", "triple_header"):
            if getattr(self.options, option) and option not in self.used_headers:
                raise OptionError(f"--{option} has no effect, since the table has a header. Omit it.")

    def record_columns(self, table: Table, specs: Mapping[str, ColumnSpec]) -> None:
        """Store the name of each role's column in the settings, if fitting. The first table's is retained."""
        for role in table.roles if self.is_fitting else ():
            self.settings.columns.setdefault(specs[role].option_name, table.get_column_name(role))
