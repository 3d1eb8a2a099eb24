"""`hcmkr import`."""

from pathlib import Path
from typing import Any

import click
from click import option

from recbole_hcmkr.cli.arguments import PATH
from recbole_hcmkr.errors import OptionError, quote_argument

_EPILOG = """A table is CSV, TSV, JSON lines, a spreadsheet, or a Parquet file or directory; text may be
gzipped. Columns are detected by their common names, and the summary reports how each was used. `none` skips
an optional column."""


@click.command("import", epilog=_EPILOG)
@click.argument("directory", type=PATH, required=False)
@option(
    "--interactions", type=PATH, multiple=True, metavar="FILE", help="Users and items. Repeat to join files."
)
@option("--test", type=PATH, multiple=True, metavar="FILE", help="Interactions to test on.")
@option("--attributes", type=PATH, multiple=True, metavar="FILE", help="A row for each item.")
@option("--triples", type=PATH, multiple=True, metavar="FILE", help="A table of triples, or .nt or .ttl.")
@option(
    "--links", type=PATH, multiple=True, metavar="FILE", help="Item ids and their entity ids in --triples."
)
@option("--name", metavar="NAME", help="The dataset's name; by default the directory's.")
@option(
    "--data_path", type=PATH, default="dataset", metavar="DIR", help="The parent of the dataset's directory."
)
@option("--layout", type=click.Choice(["kgat", "kgcl", "kgcn", "ripplenet"]), help="Detected by default.")
@option("--encoding", metavar="NAME", help="If text is not UTF-8.")
@option("--header", metavar="A,B", help="The columns of interactions that have no header.")
@option("--user_column", metavar="NAME")
@option("--item_column", metavar="NAME")
@option("--rating_column", metavar="NAME")
@option("--time_column", metavar="NAME", help="A date or a timestamp.")
@option("--clock_column", metavar="NAME", help="A time of day, to add to the date.")
@option("--quantity_column", metavar="NAME", help="A count; below 0 for a return.")
@option("--event_column", metavar="NAME", help="A type, such as view, cart or purchase.")
@option("--label_column", metavar="NAME", help="1 for a positive, 0 for an item that was only seen.")
@option("--cancelled_column", metavar="NAME", help="1 or yes for a purchase that was cancelled.")
@option(
    "--min_rating",
    type=float,
    metavar="R",
    help="The lowest positive rating; by default the middle of the scale.",
)
@option("--event_weights", metavar="A=W,B=W", help="A weight or a known type, as in view=0.1,meh=dislike.")
@option("--date_format", metavar="FORMAT", help="Such as %d/%m/%Y, for ambiguous dates.")
@option("--attribute_header", metavar="A,B", help="The columns of attributes that have no header.")
@option("--attribute_item_column", metavar="NAME", help="The item id in the attributes.")
@option("--title_column", metavar="NAME")
@option("--ignore_columns", metavar="A,B", help="Attributes to ignore.")
@option("--column_kinds", metavar="A=KIND", help="category, flag, number, year, words, vector or item.")
@option("--value_separator", metavar="TEXT", help="Separates the values in a cell. Default: | , or ;")
@option(
    "--title_words",
    type=bool,
    is_flag=False,
    flag_value=True,
    metavar="[true|false]",
    help="Whether titles become words.",
)
@option("--max_words", type=int, metavar="N", help="The maximum number of words per item.")
@option("--triple_header", metavar="A,B,C", help="The columns of triples that have no header.")
@option("--head_column", metavar="NAME")
@option("--relation_column", metavar="NAME")
@option("--tail_column", metavar="NAME")
@option("--item_relations", metavar="A,B", help="Relations or attributes whose values are items, or all.")
@option("--separate_tails", is_flag=True, help="No tail or attribute value is an item.")
def command(
    directory: Path | None,
    interactions: tuple[Path, ...],
    test: tuple[Path, ...],
    attributes: tuple[Path, ...],
    triples: tuple[Path, ...],
    links: tuple[Path, ...],
    name: str | None,
    data_path: Path,
    layout: str | None,
    **import_options: Any,
) -> None:
    """Convert tables, or a research DIRECTORY, into a dataset."""
    if directory is None and not interactions:
        raise OptionError("Pass a DIRECTORY in a research layout, or --interactions=FILE.")
    if directory is not None and (triples or links):
        raise OptionError("A DIRECTORY has its own graph; omit --triples and --links.")
    if directory is None and layout:
        raise OptionError("--layout has no effect without a DIRECTORY. Omit it.")
    catalogue, graph = get_single_path("attributes", attributes), get_single_path("triples", triples)
    name = name or (directory.resolve().name if directory else None)
    if not name or name.startswith(".") or name == "downloads" or "/" in name or "\\" in name:
        raise OptionError(
            f"--name={name or ''}: expected a name without slashes or a leading dot, other than `downloads`."
        )

    from recbole_hcmkr.data.importing.atomic_files import require_new_directory
    from recbole_hcmkr.data.importing.layouts import import_directory
    from recbole_hcmkr.data.importing.options import ImportOptions
    from recbole_hcmkr.data.importing.report import format_summary
    from recbole_hcmkr.data.importing.user_files import import_tables
    from recbole_hcmkr.utils.resources import retain_freed_memory

    options = ImportOptions(
        expand_path_lists(test) or None,
        get_single_path("links", links),
        **{key: value for key, value in import_options.items() if value is not None},
    )
    output_directory = data_path.expanduser() / name
    require_new_directory(output_directory)
    with retain_freed_memory():
        if directory is None:
            dataset = import_tables(expand_path_lists(interactions), catalogue, graph, options)
        else:
            dataset = import_directory(directory, layout, expand_path_lists(interactions), options, catalogue)
        print(format_summary(dataset.write(output_directory)))
    print(
        f"Written to {output_directory}. Train with: "
        f"hcmkr train --dataset={quote_argument(name)} --data_path={quote_argument(str(data_path))}"
    )


def get_single_path(name: str, paths: tuple[Path, ...]) -> Path | None:
    """Return the path passed to the option `name`, if any. Raise OptionError if there are several."""
    if len(paths) > 1:
        raise OptionError(f"--{name} is passed {len(paths)} times. Concatenate those tables into one.")
    return paths[0] if paths else None


def expand_path_lists(paths: tuple[Path, ...]) -> list[Path]:
    """Return `paths` with each `a.csv,b.csv` split at the commas, unless a file has that name."""
    lists = ([path] if path.expanduser().exists() else map(Path, str(path).split(",")) for path in paths)
    return [file for files in lists for file in files]
