"""`hcmkr export`."""

from typing import Any

import click

from recbole_hcmkr.cli.inference_options import load_options, load_recommender


@click.command("export")
@click.option("--output", required=True, metavar="DIR", help="A new directory for the export.")
@load_options
def command(output: str, **load_arguments: Any) -> None:
    """Write the user and item vectors of a finished RUN."""
    metadata = load_recommender(**load_arguments).export(output)
    print(f"Vectors of {metadata['dimensions']} dimensions are in {output}.", metadata["holds"], sep="\n")
