"""Downloading and extracting files. A download has its final name only when it is complete and verified."""

import hashlib
import logging
import re
import shutil
import time
import zipfile
from pathlib import Path, PurePosixPath
from typing import IO, Annotated
from urllib.parse import unquote, urlsplit

import requests
from pydantic import BaseModel, ConfigDict, Field
from tqdm import tqdm
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from recbole_hcmkr.errors import DataError
from recbole_hcmkr.utils.files import open_atomic

logger = logging.getLogger(__name__)

ATTEMPTS_PER_URL = 3
TIMEOUT_SECONDS = (10, 60)  # connect, read
MAX_RETRY_AFTER_SECONDS = 120
MAX_BYTES = 8 * 2**30
"""Applies to a download and to its extracted members. MovieLens-20M's ratings are 0.5 GB."""
_PERMANENT_STATUSES = (400, 401, 403, 404, 410)


class SourceFile(BaseModel):
    """A remote file."""

    model_config = ConfigDict(extra="forbid")

    url: str
    mirrors: list[str] = []
    digest: Annotated[str, Field(pattern=r"^(md5|sha1|sha224|sha256|sha384|sha512|git-blob):[0-9a-fA-F]+$")]
    """`md5:…`, `sha256:…`, or `git-blob:…` for git's object id."""
    save_as: Annotated[str, Field(pattern=r"^[^./\\][^/\\]*$")] | None = None
    unpack: list[str] = []
    """The members to extract, if the file is a zip archive."""

    @property
    def name(self) -> str:
        """The local file name: `save_as`, or else the last component of the URL's path."""
        return self.save_as or PurePosixPath(unquote(urlsplit(self.url).path).replace("\\", "/")).name

    def has_matching_digest(self, stream: IO[bytes]) -> bool:
        """Return whether the content of the seekable `stream` matches `digest`."""
        algorithm, _, expected = self.digest.partition(":")
        digest = (
            hashlib.sha1(b"blob %d\0" % stream.seek(0, 2))
            if algorithm == "git-blob"
            else hashlib.new(algorithm)
        )
        stream.seek(0)
        while chunk := stream.read(2**20):
            digest.update(chunk)
        return digest.hexdigest() == expected.lower()


class DownloadError(DataError):
    """A file could not be downloaded. The message is a short reason."""


def download_file(source: SourceFile, path: Path, show_progress: bool = True) -> None:
    """Download `source` to `path` from the first URL that yields its digest, or raise DownloadError."""
    failures: list[str] = []
    for url in (source.url, *source.mirrors):
        if failures:
            logger.warning("%s. Trying %s.", failures[-1], urlsplit(url).hostname)
        try:
            return _download_with_retries(url, source, path, show_progress)
        except DownloadError as error:
            failures.append(f"{urlsplit(url).hostname or url}: {error}")
    raise DownloadError("; ".join(failures))


def _download_with_retries(url: str, source: SourceFile, path: Path, show_progress: bool) -> None:
    # urllib3's Retry cannot replace this loop: it ends with the response headers, so it does not retry a
    # truncated body or a digest mismatch.
    for attempt in range(1, ATTEMPTS_PER_URL + 1):
        try:
            return _download_once(url, source, path, show_progress)
        except (requests.RequestException, DownloadError) as error:
            response = error.response if isinstance(error, requests.HTTPError) else None
            status, delay = (
                (None, 0) if response is None else (response.status_code, _parse_retry_after(response))
            )
            reason = _describe_error(error, status)
            if delay > MAX_RETRY_AFTER_SECONDS:
                raise DownloadError(f"{reason} with a Retry-After of {delay:,.0f} seconds") from None
            if attempt == ATTEMPTS_PER_URL or status in _PERMANENT_STATUSES or _find_certificate_error(error):
                raise DownloadError(reason) from None
            if delay:
                logger.info("%s sent Retry-After; waiting %.0f seconds.", urlsplit(url).hostname, delay)
            time.sleep(max(delay, attempt / 2))


def _download_once(url: str, source: SourceFile, path: Path, show_progress: bool) -> None:
    with open_atomic(path) as stream, requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        size = response.raw.length_remaining or 0
        with tqdm(desc=source.name, total=size, unit="B", unit_scale=True, disable=not show_progress) as bar:
            for chunk in response.iter_content(2**18):
                bar.update(stream.write(chunk))
                if max(size, stream.tell()) > MAX_BYTES:
                    raise DataError(f"{source.name} is larger than the limit of {MAX_BYTES >> 30} GB.")
        if not source.has_matching_digest(stream):
            raise DownloadError("the digest does not match")


def _parse_retry_after(response: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(response.headers.get("Retry-After") or "0")
    except InvalidHeader:
        return 0


def _find_certificate_error(error: Exception) -> str | None:
    match = re.search(r"certificate verify failed: ([^(]+)", str(error))
    return match[1].strip() if match else None


def _describe_error(error: Exception, status: int | None) -> str:
    if isinstance(error, DownloadError):
        return str(error)
    if cause := _find_certificate_error(error):
        advice = "" if "expired" in cause else "; behind a proxy, set REQUESTS_CA_BUNDLE to its CA"
        return f"the TLS certificate was rejected ({cause}{advice})"
    if isinstance(error, requests.exceptions.ProxyError) or status == 407:
        return "the proxy is unreachable or rejected the request (see HTTPS_PROXY, HTTP_PROXY and NO_PROXY)"
    if isinstance(error, requests.exceptions.SSLError):
        return "the TLS handshake failed"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the response was truncated"
    if isinstance(error, ValueError):
        return "the URL is not a valid http or https URL"
    return f"the server returned HTTP {status}" if status else "the server is unreachable or timed out"


def extract_members(archive_path: Path, members: list[str], directory: Path) -> None:
    """Extract `members` of a zip archive into `directory` under their base names, or raise DataError."""
    try:
        with zipfile.ZipFile(archive_path) as archive:
            if sum(archive.getinfo(member).file_size for member in members) > MAX_BYTES:
                raise DataError(f"{archive_path} extracts to more than the limit of {MAX_BYTES >> 30} GB.")
            for member in members:
                target_path = directory / PurePosixPath(member).name
                with archive.open(member) as source, target_path.open("wb") as target:
                    shutil.copyfileobj(source, target, 2**20)
    except (zipfile.BadZipFile, KeyError) as error:
        raise DataError(f"{archive_path} cannot be extracted: {error}") from None
