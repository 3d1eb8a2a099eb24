"""Generated data with power-law degrees and topics that both the users and the graph follow."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from recbole_hcmkr.data.importing.atomic_files import AtomicFiles


class DatasetShape(NamedTuple):
    user_count: int
    item_count: int
    interaction_count: int
    entity_count: int  # excluding the items
    triple_count: int
    relation_count: int
    topic_count: int


SHAPES = {
    "small": DatasetShape(2_000, 1_500, 40_000, 1_000, 9_000, 6, 20),
    "book-shape": DatasetShape(70_679, 24_915, 846_434, 4_784, 277_289, 10, 400),
    "book-shape-x10": DatasetShape(706_790, 24_915, 8_464_340, 4_784, 277_289, 10, 400),
    "ml-20m-shape": DatasetShape(138_159, 16_954, 6_750_811, 85_615, 499_474, 32, 60),
    "million-shape": DatasetShape(1_000_000, 300_000, 20_000_000, 100_000, 2_000_000, 20, 2_000),
}
ML_20M_RATING_COUNT, ML_20M_MOVIE_COUNT = 20_000_263, 26_744


def _sample_by_topic(topic: np.ndarray, count: int, topic_count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw an index below `count` in each `topic` by a power law. Index n has topic n % topic_count."""
    # A negative topic stands for all indices.
    size = np.where(topic < 0, count, (count - topic + topic_count - 1) // topic_count)
    offset = size / 300 + 1  # flattens the head, so that no column occurs in every row
    rank = np.minimum(offset * ((size / offset + 1) ** rng.random(len(topic)) - 1), size - 1).astype(np.int64)
    return np.where(topic < 0, rank, rank * topic_count + topic)


def _sample_pairs(
    row_topics: np.ndarray,
    column_count: int,
    count: int,
    topic_count: int,
    rng: np.random.Generator,
    excluded_keys: np.ndarray | None = None,
) -> np.ndarray:
    """Return `count` distinct keys row * column_count + column. 80% of the draws follow `row_topics`."""
    activity = rng.lognormal(0, 1, len(row_topics))
    keys = np.empty(0, np.int64)
    while len(keys) < count:
        counts = rng.poisson(activity / activity.sum() * (count - len(keys)) * 1.3) + (not len(keys))
        rows = np.repeat(np.arange(len(row_topics)), counts)
        topic = row_topics[rows, rng.integers(row_topics.shape[1], size=len(rows))]
        topic[rng.random(len(rows)) < 0.2] = -1
        keys = np.sort(
            np.r_[keys, rows * column_count + _sample_by_topic(topic, column_count, topic_count, rng)]
        )
        keys = keys[np.r_[True, keys[1:] != keys[:-1]]]
        if excluded_keys is not None:
            keys = keys[excluded_keys[np.searchsorted(excluded_keys, keys) % len(excluded_keys)] != keys]
    return np.delete(keys, rng.choice(len(keys), len(keys) - count, replace=False))


def generate_dataset(shape: DatasetShape, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return [2, interactions] user-item pairs and [3, triples]. Entity indices follow item indices."""
    rng = np.random.default_rng(seed)
    row_topics = rng.integers(shape.topic_count, size=(shape.user_count, 3))
    pairs = np.divmod(
        _sample_pairs(row_topics, shape.item_count, shape.interaction_count, shape.topic_count, rng),
        shape.item_count,
    )
    item_topics = (np.arange(shape.item_count) % shape.topic_count)[:, None]
    heads, tails = np.divmod(
        _sample_pairs(item_topics, shape.entity_count, shape.triple_count, shape.topic_count, rng),
        shape.entity_count,
    )
    relations = rng.integers(shape.relation_count, size=shape.entity_count)[tails]
    return np.stack(pairs), np.stack([heads, relations, tails + shape.item_count])


def write_atomic_files(directory: Path, shape: DatasetShape, seed: int = 0) -> Path:
    """Write a generated dataset to `directory`, unless that exists, and return `directory`."""
    if not directory.exists():
        pairs, triples = generate_dataset(shape, seed)
        users, items, *graph = (pa.array(indices).cast(pa.string()) for indices in (*pairs, *triples))
        files = AtomicFiles({"inter": pa.table({"user_id": users, "item_id": items})})
        files.add_triples(*graph)
        files.add_links(items.unique(), items.unique())
        files.write(directory)
    return directory


def write_kgcn_files(
    directory: Path, shape: DatasetShape, rating_count: int, movie_count: int, seed: int = 0
) -> Path:
    """Write MovieLens-20M and KGCN files. The linked ratings of 4 or more are those of `shape`."""
    if directory.exists():
        return directory
    (users, items), triples = generate_dataset(shape, seed)
    rng = np.random.default_rng([seed, 1])
    positive_keys = users * movie_count + items
    other_keys = _sample_pairs(
        np.full((shape.user_count, 1), -1),
        movie_count,
        rating_count - len(positive_keys),
        shape.topic_count,
        rng,
        positive_keys,
    )
    keys = np.r_[positive_keys, other_keys]
    half_stars = np.r_[
        rng.integers(8, 11, len(positive_keys)),
        rng.integers(1, np.where(other_keys % movie_count < shape.item_count, 8, 11)),
    ]
    order = np.argsort(keys, kind="stable")
    table = {
        "userId": keys[order] // movie_count + 1,
        "movieId": keys[order] % movie_count + 1,
        "rating": half_stars[order] / 2,
        "timestamp": rng.integers(800_000_000, 1_400_000_000, len(keys)),
    }
    directory.mkdir(parents=True)
    with (directory / "ratings.csv").open("wb") as stream:
        stream.write(",".join(table).encode() + b"\n")
        pyarrow.csv.write_csv(pa.table(table), stream, pyarrow.csv.WriteOptions(include_header=False))
    titles = (f'{movie},"Film {movie}, The",Drama\n' for movie in range(1, movie_count + 1))
    (directory / "movies.csv").write_text("movieId,title,genres\n" + "".join(titles))
    np.savetxt(directory / "kg.txt", triples.T, "%d\tfilm.relation_%d\t%d")
    np.savetxt(
        directory / "item_index2entity_id.txt", np.arange(shape.item_count)[:, None] + [1, 0], "%d\t%d"
    )
    return directory


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--data_path", type=Path, default=Path("dataset"))
    args = parser.parse_args()
    print(write_atomic_files(args.data_path / args.shape, SHAPES[args.shape]))
