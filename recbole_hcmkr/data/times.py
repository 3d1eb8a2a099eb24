"""Conversions from string columns to Unix seconds. pandas parses; this module resolves day/month order."""

import re
import warnings
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.data import cells
from recbole_hcmkr.data.tables import Table
from recbole_hcmkr.data.tables.table import tokenize_name

SECONDS_PER_DAY = 86_400
TIME_OF_DAY_PATTERN = r"^\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AaPp][Mm])?$"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_PATTERN = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/](\d{4}|\d\d)|\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d"
    rf"|(\w+,? )?(\d\d?\w*[- ]{_MONTH}[-, ]+\d{{2,4}}|{_MONTH} \d\d?\w*,? ([\d:]+ (\S+ )?)?\d{{4}}))($|[ ,T])"
)
"""Matches the start of a date, strictly enough to distinguish date columns from other columns."""
_MIN_SERIAL_DAY, _MAX_SERIAL_DAY = 25_569, 73_051  # 1970 and 2100 in spreadsheets
_MIN_OUTLIER_GAP_SECONDS = 30 * SECONDS_PER_DAY
_OUTLIER_COUNT_LIMITS = (3, 100)
"""At most a hundredth of the events are outliers, within these bounds."""
_ZONE_NAME_AFTER_OFFSET = r"(\d [-+]\d{4}) [-+\w]+( m=\S+)?$"
"""Matches the end of a time as Go prints it, such as `10:00:00 +0100 CET`."""
_DATE_NAME_WORDS = {"date", "datetime", "at", "on"}
_ANY_TIME = " *"
"""The suffix of a date format that may be followed by a time of day in any format."""


def read_timestamps(
    table: Table, role: str, date_format: str | None = None, day_first: bool | None = None
) -> tuple[np.ndarray, bool | None]:
    """Return the column `role` as seconds (NaN for nulls), and whether its dates put the day first, if known.

    `date_format` is a strptime format, inferred by default. `day_first` resolves dates such as 01/02/2024.
    Raise DataError for an invalid or ambiguous date.
    """
    column = table.columns[role]
    non_null = (text for cell in column if (text := cell.as_py()).lower() not in cells.NULL_VALUES)
    if date_format is None and cells.is_number(next(non_null, "0")):
        return convert_to_seconds(cells.read_numbers(table, role), table.get_column_name(role)), None
    encoded = cells.mask_nulls(column).combine_chunks().dictionary_encode()
    texts = pc.replace_substring_regex(encoded.dictionary, _ZONE_NAME_AFTER_OFFSET, r"\1").to_pylist()
    codes = np.asarray(encoded.indices.fill_null(-1))
    if not texts:
        return np.full(len(column), np.nan), None
    parsed = {pattern: _parse_dates(texts, pattern) for pattern in _infer_formats(texts[0], date_format)}
    formats = [pattern for pattern, seconds in parsed.items() if not np.isnan(seconds).any()]
    if not formats:
        invalid_code = min(map(np.isnan, parsed.values()), key=np.sum).argmax()
        expected = f"the format {date_format}" if date_format else "the format of the other rows"
        table.reject_rows(role, codes == invalid_code, f"the {role} '{{cell}}' is not a date in {expected}.")
    formats = [pattern for pattern in formats if pattern.startswith("%d") == day_first] or formats
    if not date_format and (is_ambiguous := parsed[formats[0]] != parsed[formats[-1]]).any():
        advice = f"Specify the order, as in --date_format={formats[0].removesuffix(_ANY_TIME)}."
        table.reject_rows(
            role, codes == is_ambiguous.argmax(), f"'{{cell}}' may have the day or the month first. {advice}"
        )
    is_resolved = len(formats) == 1 and formats[0].startswith(("%d", "%m"))
    return np.append(parsed[formats[0]], np.nan)[codes], formats[0].startswith("%d") if is_resolved else None


def read_times_of_day(table: Table, role: str) -> np.ndarray:
    """Return the column `role` as seconds since midnight, with 0 for nulls. Raise DataError if invalid."""
    seconds = _parse_times_of_day(cells.mask_nulls(table.columns[role]).fill_null(""))
    table.reject_rows(role, np.isnan(seconds), "'{cell}' is not a time of day.")
    return seconds


def convert_to_seconds(numbers: np.ndarray, column_name: str) -> np.ndarray:
    """Return `numbers` as Unix seconds if they all fit one numeric date encoding, otherwise unchanged."""
    low, high = np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=-np.inf)
    if low > high:  # all NaN
        return numbers
    for minimum, maximum, date_format in ((19e6, 21e6, "%Y%m%d"), (19e12, 21e12, "%Y%m%d%H%M%S")):
        if minimum < low and high < maximum and not (numbers % 1 > 0).any():
            distinct, codes = np.unique(numbers, return_inverse=True)
            seconds = _parse_with_pandas([f"{number:.0f}" for number in distinct], date_format)[codes]
            if (np.isnan(seconds) == np.isnan(numbers)).all():
                return seconds
    for units_per_second in (1e3, 1e6, 1e9):
        if are_dates(np.array([low, high]) / units_per_second):
            return numbers / units_per_second
    if low > _MIN_SERIAL_DAY and high < _MAX_SERIAL_DAY and tokenize_name(column_name) & _DATE_NAME_WORDS:
        return np.round((numbers - _MIN_SERIAL_DAY) * SECONDS_PER_DAY)
    return numbers


def are_dates(seconds: np.ndarray) -> bool:
    """Return whether `seconds` is non-empty and entirely within the years 1979 to 2103."""
    return len(seconds) > 0 and bool(((seconds > 3e8) & (seconds < 4.2e9)).all())


def is_unix_time(timestamp: float) -> bool:
    """Return whether `timestamp` is within the years 1973 to 2286. Other numbers only define an order."""
    return bool(1e8 < timestamp < 1e10)


def format_timestamp(timestamp: float) -> str:
    """Return `timestamp` as an ISO date if it is one, otherwise as a number. `--test_from` accepts both."""
    if not is_unix_time(timestamp):
        return f"{timestamp:.15g}"
    return (
        datetime.fromtimestamp(timestamp, UTC).replace(tzinfo=None).isoformat(" ").removesuffix(" 00:00:00")
    )


def clip_outliers(timestamps: np.ndarray) -> np.ndarray:
    """Return `timestamps` with a few isolated late ones, such as a mistyped year, set to the log's end.

    Outliers follow a gap of more than 30 days and of more than ten times the median gap. For numbers that
    are not dates, the range of the other timestamps replaces the 30 days.
    """
    count = int(np.clip(len(timestamps) // 100, *_OUTLIER_COUNT_LIMITS))
    if len(timestamps) < 10 * count:
        return timestamps
    latest = np.sort(np.partition(timestamps, -count - 1)[-count - 1 :])
    min_gap = _MIN_OUTLIER_GAP_SECONDS if is_unix_time(latest[0]) else latest[0] - timestamps.min()
    if (gaps := np.diff(latest)).max() <= min_gap:
        return timestamps
    earlier_gaps = np.diff(np.unique(timestamps[timestamps <= latest[0]]))
    is_outlier = gaps > max(min_gap, 10 * np.median(earlier_gaps) if len(earlier_gaps) else np.inf)
    return np.minimum(timestamps, latest[is_outlier.argmax()]) if is_outlier.any() else timestamps


def _infer_formats(example: str, date_format: str | None) -> list[str]:
    """Return the candidate formats. Only a date that starts with two small numbers is ambiguous."""
    explicit = [date_format, date_format + _ANY_TIME] if date_format else []
    if re.match(r"\d{4}-\d\d-\d\d($|[T ]\d\d:[^AaPpUu]*$)", example):
        return [*explicit, "ISO8601"]
    match = re.match(r"\d\d?([-/.] ?)\d\d?\1(\d{4}|\d\d)\b", example)
    if explicit or match is None:
        return explicit or ["mixed"]
    separator, year = match[1], "%Y" if len(match[2]) == 4 else "%y"
    orders = [("%d", "%m", year)] if "." in separator else [("%d", "%m", year), ("%m", "%d", year)]
    return [separator.join(order) + _ANY_TIME for order in orders]


def _parse_dates(texts: list[str], date_format: str) -> np.ndarray:
    if date_format == "mixed":  # pandas would accept a bare number or month, and guess the order of 01/02
        texts = [text if re.search(r"^\d{4}\D+\d|[A-Za-z]{3}.*\d\d", text) else "" for text in texts]
    if not date_format.endswith(_ANY_TIME):
        return _parse_with_pandas(texts, date_format)
    matches = [re.match(r"(\d+\D+\d+\D+\d+)?[ ,T]*(.*)", text) for text in texts]
    dates, times = zip(*(match.groups("") for match in matches if match), strict=True)
    return _parse_with_pandas(list(dates), date_format.removesuffix(_ANY_TIME)) + _parse_times_of_day(
        pa.array(times)
    )


def _parse_times_of_day(texts: cells.StringArray) -> np.ndarray:
    codes, distinct = cells.encode_sorted(texts)
    return _parse_with_pandas([f"1970-01-01 {text}" for text in distinct.to_pylist()], "mixed")[codes]


def _parse_with_pandas(texts: list[str], date_format: str) -> np.ndarray:
    """Return Unix seconds, with NaN for each text that does not match `date_format`."""
    import pandas as pd

    try:
        with warnings.catch_warnings(action="ignore"):
            dates = pd.to_datetime(
                pd.Series(texts, dtype=object), format=date_format, errors="coerce", utc=True
            )
    except ValueError, re.error:  # the format is invalid
        return np.full(len(texts), np.nan)
    # Stored timestamps must be reproduced exactly, so fix the resolution and with it the valid years.
    # pandas' total_seconds rounds differently between versions.
    dates = dates.dt.tz_localize(None)
    dates = dates.where(dates.between("1677-09-22", "2262-04-11")).to_numpy("datetime64[ns]")
    return (dates - np.datetime64(0, "ns")) / np.timedelta64(1, "s")
