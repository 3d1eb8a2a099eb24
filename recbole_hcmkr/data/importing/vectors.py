"""Vector columns, such as text embeddings, as triples: each item is linked to its nearest k-means centroids.

Items with similar vectors share centroids, so every model of the graph gets their content similarity.
"""

import base64
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.data import cells
from recbole_hcmkr.data.cells import StringArray
from recbole_hcmkr.data.importing.settings import Attribute
from recbole_hcmkr.data.importing.values import FORMATTED_NUMBER, InvalidCellError

MAX_CENTROIDS, CENTROIDS_PER_ITEM = 512, 8
_ITEMS_PER_CENTROID = 4
_MIN_COSINE_DIMENSIONS = 8
"""Longer vectors are compared by cosine. Shorter ones, such as coordinates, by Euclidean distance."""
_MAX_FITTED_VECTORS = 20_000
_BATCH_SIZE, _SAMPLE_SIZE = 2048, 100
_BRACKETS_AND_SEPARATORS = "[](){},;|\x1f"


def is_vector_column(column: StringArray) -> bool:
    """Return whether most cells are equally long lists of numbers that are unlikely to be ids or sizes."""
    sample = column.take(np.flatnonzero(~cells.is_empty(column))[:_SAMPLE_SIZE])
    if not len(sample) or cells.compute_match_fraction(sample, FORMATTED_NUMBER) > 0.5:
        return False
    lists, _ = _split_cells(sample)
    lengths = np.asarray(pc.list_value_length(lists))
    if not len(lengths) or (length := np.median(lengths)) < 2 or np.mean(lengths == length) < 0.8:
        return False
    if np.isnan(numbers := _parse_numbers(lists.flatten())).mean() > 0.1:
        return False
    has_zeros_or_signs = length >= _MIN_COSINE_DIMENSIONS and np.mean(numbers <= 0) > 0.2
    return bool(np.mean(numbers % 0.5 != 0) > 0.5 or has_zeros_or_signs)


def fit_vectors(column: StringArray) -> Attribute:
    """Return the encoding of a vector column. Raise InvalidCellError for a cell that is not such a vector."""
    rows = np.flatnonzero(~cells.is_empty(column))
    lengths = np.asarray(pc.list_value_length(_split_cells(column.take(rows[:_SAMPLE_SIZE]))[0]))
    dimensions = int(np.bincount(lengths, minlength=1).argmax())
    step = 1 + len(rows) // _MAX_FITTED_VECTORS
    if not (
        batches := [vectors[::step] for _, vectors in _parse_vectors(column, dimensions) if len(vectors)]
    ):
        return Attribute(kind="unused")

    from sklearn.cluster import KMeans

    vectors = np.unique(np.concatenate(batches), axis=0)
    count = min(max(len(vectors) // _ITEMS_PER_CENTROID, 2), MAX_CENTROIDS, len(vectors))
    init = "k-means++" if count < MAX_CENTROIDS else "random"  # seeding would take most of the time
    centroids = KMeans(count, init=init, n_init=1, max_iter=15, random_state=0).fit(vectors).cluster_centers_
    encoded = base64.b64encode(centroids.astype("<f4").tobytes()).decode()
    return Attribute(kind="vector", dimensions=dimensions, centroids=encoded)


def find_nearest_centroids(column: StringArray, attribute: Attribute) -> tuple[np.ndarray, ...]:
    """Return the row, the centroid and the weight of each link. Raise InvalidCellError as `fit_vectors` does.

    A weight falls linearly with the squared distance, from 1 at the nearest to 0 at the first unlinked one.
    """
    centroids = np.frombuffer(base64.b64decode(attribute.centroids), "<f4").reshape(-1, attribute.dimensions)
    count = int(np.clip(len(centroids) // 4, 1, CENTROIDS_PER_ITEM))
    origin = centroids.mean(0)  # centring avoids cancellation in float32
    centroids = centroids - origin
    links = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for rows, vectors in _parse_vectors(column, attribute.dimensions):
        distances = (centroids**2).sum(1) - 2 * (vectors - origin) @ centroids.T
        nearest = np.argsort(distances, axis=1, kind="stable")[:, : count + 1]
        distances = np.take_along_axis(distances, nearest, 1)
        margins = distances[:, -1:] - distances[:, :count] + 1e-30
        weights = np.round(margins / margins[:, :1], 3).clip(0.001)
        links.append((np.repeat(rows, count), nearest[:, :count].ravel(), weights.ravel()))
    return tuple(map(np.concatenate, zip(*links, strict=True)))


def _split_cells(column: StringArray) -> tuple[pa.Array, np.ndarray]:
    """Return the list of strings in each non-null cell, and the rows of those cells."""
    texts = cells.concat_arrays([column]).combine_chunks()
    for character in _BRACKETS_AND_SEPARATORS:
        texts = pc.replace_substring(texts, character, " ")
    texts = pc.ascii_trim_whitespace(texts)
    rows = np.flatnonzero(~cells.is_one_of(texts, cells.NULL_VALUES))
    return pc.ascii_split_whitespace(texts.take(rows)), rows


def _parse_numbers(texts: pa.Array) -> np.ndarray:
    try:
        return cells.cast_to_float(texts)
    except pa.ArrowInvalid:
        return cells.cast_to_float(
            pc.if_else(pc.match_substring_regex(texts, cells.NUMBER_PATTERN), texts, None)
        )


def _parse_vectors(column: StringArray, dimensions: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of rows and their vectors. Null cells and zero vectors of an embedding are skipped."""
    for start in range(0, len(column), _BATCH_SIZE):
        lists, rows = _split_cells(column[start : start + _BATCH_SIZE])
        rows, lengths = rows + start, np.asarray(pc.list_value_length(lists))
        for index in np.flatnonzero(lengths != dimensions)[:1]:
            raise InvalidCellError(rows[index], f"has {lengths[index]:,} values, expected {dimensions:,}")
        vectors = _parse_numbers(lists.flatten()).reshape(len(rows), dimensions)
        for index in np.flatnonzero(~(np.abs(vectors) < 1e15).all(1))[:1]:
            raise InvalidCellError(rows[index], "has a value that is not a number below 1e15")
        if dimensions >= _MIN_COSINE_DIMENSIONS:
            norms = np.linalg.norm(vectors, axis=1)
            rows, vectors = rows[norms > 0], vectors[norms > 0] / norms[norms > 0, None]
        yield rows, vectors.astype(np.float32)
