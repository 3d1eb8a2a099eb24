"""Datasets that are downloaded by name. Each is described by a YAML file."""

import logging
import os
import shutil
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ConfigDict

from recbole_hcmkr.data.atomic import read_atomic
from recbole_hcmkr.data.corpus import Corpus
from recbole_hcmkr.data.download import DownloadError, SourceFile, download_file, extract_members
from recbole_hcmkr.data.importing.layouts import import_directory
from recbole_hcmkr.data.importing.options import ImportOptions
from recbole_hcmkr.data.importing.report import count_sizes, format_summary
from recbole_hcmkr.data.reader_config import ReaderConfig
from recbole_hcmkr.errors import DataError
from recbole_hcmkr.options.schema import validate_values
from recbole_hcmkr.options.values import PROPERTIES_DIRECTORY, read_yaml
from recbole_hcmkr.utils.files import PARTIAL_SUFFIX, create_atomic_directory

logger = logging.getLogger(__name__)


class DatasetSpec(BaseModel):
    """The schema of a named dataset's YAML file."""

    model_config = ConfigDict(extra="forbid")

    credit: str
    terms: str
    sources: list[SourceFile]
    layout: Literal["kgat", "kgcl", "kgcn", "ripplenet", "atomic"]
    """With `atomic`, the sources are RecBole's files and are only renamed."""
    min_rating: float | None = None
    title_words: bool = False
    expected: dict[Literal["users", "items", "interactions", "triples"], int] = {}


def list_named_datasets() -> dict[str, Path]:
    """Return each dataset's YAML file. Those in the directory $HCMKR_CATALOGUE override the built-in ones."""
    directories = [
        PROPERTIES_DIRECTORY / "dataset",
        *map(Path, filter(None, [os.environ.get("HCMKR_CATALOGUE")])),
    ]
    return {file.stem: file for directory in directories for file in sorted(directory.glob("*.yaml"))}


def install_dataset(directory: Path, show_progress: bool = True) -> None:
    """Download, verify and convert the dataset `directory.name` into `directory`, or raise DataError."""
    name = directory.name
    spec = validate_values(DatasetSpec, read_yaml(list_named_datasets()[name]))
    download_directory = directory.parent / "downloads" / name
    download_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(download_directory / ".lock"):
        if any(directory.glob("*.inter")):  # another process installed it while this one was waiting
            return
        if any(directory.glob("*")):
            raise DataError(
                f"{directory} has no atomic files but is not empty. "
                f"Manually downloaded files belong in {download_directory}."
            )
        for partial_file in download_directory.glob(f".*{PARTIAL_SUFFIX}"):
            partial_file.unlink()
        logger.info("%s\nCredit: %s\nTerms: %s", name, spec.credit.strip(), spec.terms.strip())
        fetch_sources(spec.sources, download_directory, show_progress)
        archives = [source for source in spec.sources if source.unpack]
        try:
            for source in archives:
                extract_members(download_directory / source.name, source.unpack, download_directory)
            corpus = _convert_sources(spec, download_directory, directory)
        finally:
            for member in (member for source in archives for member in source.unpack):
                (download_directory / Path(member).name).unlink(missing_ok=True)
    logger.info("%s", format_summary(corpus))
    sizes = count_sizes(corpus)
    for key, expected in spec.expected.items():
        if sizes[key] != expected:  # not an error, since the digests match
            logger.warning("%s", f"{name} has {sizes[key]:,} {key}, but {expected:,} were published.")


def _convert_sources(spec: DatasetSpec, download_directory: Path, directory: Path) -> Corpus:
    if spec.layout != "atomic":
        options = ImportOptions(min_rating=spec.min_rating, title_words=spec.title_words)
        return import_directory(download_directory, spec.layout, None, options).write(directory)
    with create_atomic_directory(directory) as temporary_path:
        for source in spec.sources:
            for name in (Path(member).name for member in source.unpack or [source.name]):
                shutil.copyfile(
                    download_directory / name, temporary_path / f"{directory.name}.{name.partition('.')[2]}"
                )
        return read_atomic(temporary_path, ReaderConfig())


def fetch_sources(sources: list[SourceFile], directory: Path, show_progress: bool = True) -> None:
    """Verify the `sources` that exist in `directory` and download the others. Raise DataError on failure."""
    missing = [source for source in sources if not (directory / source.name).exists()]
    for source in (source for source in sources if source not in missing):
        with (directory / source.name).open("rb") as stream:
            if not source.has_matching_digest(stream):
                raise DataError(
                    f"{directory / source.name} does not have the expected digest {source.digest}. "
                    f"Remove it, or replace it with {source.url}."
                )
    for index, source in enumerate(missing):
        try:
            download_file(source, directory / source.name, show_progress)
        except DownloadError as error:
            file_list = "".join(f"\n  {file.name} from {file.url}" for file in missing[index:])
            raise DataError(
                f"Could not download {source.name} from {error}. "
                f"Retry, or put these files in {directory}:{file_list}"
            ) from None
