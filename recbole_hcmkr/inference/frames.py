"""Conversion of a query's lists to DataFrames."""

import logging
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from recbole_hcmkr.inference.queries import Query
from recbole_hcmkr.inference.ranking import RankedBlock, rank_rows

logger = logging.getLogger(__name__)


def iterate_frames(
    query: Query, subject_column: str | None, blocks: Iterable[RankedBlock] | None = None
) -> Iterator[pd.DataFrame]:
    """Yield one DataFrame for each block of `query`, and then log the query's notes.

    `subject_column` names the column of subject ids, or is None to omit it. `blocks` default to `rank_rows`.
    """
    snapshot, is_similarity = query.snapshot, query.config.repeats is None
    # Known users never add this column, so the schema is stable for programs that pass only known ids.
    mark_fallbacks = any(row.is_fallback and (is_similarity or not row.subject_index) for row in query.rows)
    for rows, items, scores in blocks or rank_rows(snapshot, query.rows, query.config):
        row_indices, positions = cells = np.nonzero(scores > -np.inf)
        items, subject_ids = items[cells], np.array([row.subject_id for row in rows], dtype=object)
        columns = {subject_column: subject_ids[row_indices]} if subject_column else {}
        columns |= {"rank": positions + 1, "item_id": snapshot.items.ids[items], "score": scores[cells]}
        if snapshot.corpus.item_titles:
            columns["title"] = snapshot.titles[items]
        if mark_fallbacks:
            columns["fallback"] = np.array([row.is_fallback for row in rows])[row_indices]
        query.empty_list_count += int(np.sum(scores[:, 0] == -np.inf))
        yield pd.DataFrame(columns)
    for note in query.get_diagnostics()["notes"]:
        logger.warning(note)


def build_frame(query: Query, subject_column: str | None) -> pd.DataFrame:
    """Return the concatenation of `iterate_frames`, with the query's diagnostics in `attrs`."""
    frames = list(iterate_frames(query, subject_column))
    frame = frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)
    frame.attrs = query.get_diagnostics()
    return frame
