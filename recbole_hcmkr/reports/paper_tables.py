"""The paper's Tables 1 to 3, with the measured values beside the published ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from recbole_hcmkr.data.corpus import SPLITS, Corpus
from recbole_hcmkr.options.evaluation import format_mode_warning
from recbole_hcmkr.reports.labels import format_metric_header
from recbole_hcmkr.reports.model_results import ModelResult
from recbole_hcmkr.reports.published import (
    EXTRA_MODELS,
    get_authors_options,
    get_paper_name,
    get_published_values,
)
from recbole_hcmkr.reports.table import Cell, Table, make_mean_cell, make_number_cell

SOURCE_NOTE = "Published values are from Sun and Ma (ECML-PKDD 2024), and were not measured here."
_PAPER_METRICS = ("ndcg@10", "recall@10", "ndcg@20", "recall@20")
_SHORTFALL_METRIC, _SHORTFALL_RATIO = "recall@20", 0.95
_DATASETS_COUNTING_ITEMS = ("yelp2018", "amazon-book")
"""Their published entity counts include the items."""
_TIMED_MODELS = ("KGCL", "MCCLK", "HCMKR-P", "HCMKR-D", "HCMKR-C")
_SECONDS_KEY, _RATIO_KEY = "seconds an epoch", "times KGCL"


class ValuePair(NamedTuple):
    """One quantity, as measured and as published."""

    measured: float | None
    published: float | None
    decimals: int
    text: str = ""  # replaces the formatted measured value

    @property
    def difference(self) -> float | None:
        return None if self.measured is None or self.published is None else self.measured - self.published

    def to_cells(self) -> list[Cell]:
        spec = f"z,.{self.decimals}f"
        measured, published = make_number_cell(self.measured, spec), make_number_cell(self.published, spec)
        difference = make_number_cell(self.difference, f"+{spec}")
        return [measured._replace(text=self.text or measured.text), published, difference]


type Rows = dict[str, dict[str, ValuePair]]
"""Values by row name and quantity."""


@dataclass
class PaperTable:
    """One of the paper's tables, on one dataset."""

    number: int
    subject: str
    dataset: str
    rows: Rows
    notes: list[str]
    footer: Rows = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"Table {self.number}: {self.subject} on {self.dataset}"

    def to_table(self, extra_notes: Sequence[str] = ()) -> Table:
        """Return the table with `extra_notes`. Without published values it has only the measured columns."""
        quantities = list(next(iter(self.rows.values())))
        if self.number == 2:
            quantities = list(map(format_metric_header, quantities))
        has_published = any(pair.published is not None for row in self.rows.values() for pair in row.values())
        columns = ["ours", "published", "difference"] if has_published else [""]

        def make_cells(rows: Rows) -> list[list[Cell]]:
            return [
                [
                    Cell(f"{name} (not in the paper)" if name in EXTRA_MODELS else name),
                    *(cell for pair in row.values() for cell in pair.to_cells()[: len(columns)]),
                ]
                for name, row in rows.items()
            ]

        source = SOURCE_NOTE if has_published else "The paper reports no such values for this data set."
        header = ["", *(columns * len(quantities) if has_published else quantities)]
        groups = [(name, len(columns)) for name in quantities] if has_published else []
        notes = [source, *self.notes, *extra_notes]
        return Table(self.title, header, make_cells(self.rows), notes, groups, make_cells(self.footer))

    def to_records(self) -> list[dict[str, Any]]:
        """Return one record of tables.csv for each quantity in each row."""
        return [
            {"table": self.number, "dataset": self.dataset, "row": name, "quantity": quantity}
            | {"ours": pair.measured, "published": pair.published, "difference": pair.difference}
            for name, row in (self.rows | self.footer).items()
            for quantity, pair in row.items()
        ]


def build_statistics_table(dataset: str, corpus: Corpus) -> PaperTable:
    """Return Table 1, the sizes of the `corpus` of `dataset`."""
    counts = {
        "users": len(corpus.user_ids) - 1,
        "items": len(corpus.item_ids) - 1,
        "interactions": corpus.count_positives(*SPLITS.values()),
        "entities": len(corpus.entity_ids) - len(corpus.item_ids),
        "relations": len(corpus.relation_ids) - 1,
        "triples": len(corpus.triples),
    }
    published = get_published_values(dataset, "statistics")
    if dataset in _DATASETS_COUNTING_ITEMS:
        counts["entities"] += counts["items"]
        notes = ["The entity counts include the items. Ours omits ids that occur in no triple."]
    else:
        notes = ["The entity count excludes the items."]
    if dataset == "ml-20m":
        notes.append("The published interaction count is twice ours, as if each had a sampled negative.")
        notes.append("A linked film without a rating is an entity here, and an item in the paper.")
    rows = {name: {"count": ValuePair(count, published.get(name), 0)} for name, count in counts.items()}
    return PaperTable(1, "statistics", dataset, rows, notes)


def build_accuracy_table(dataset: str, model_results: Sequence[ModelResult]) -> PaperTable:
    """Return Table 2, the test metrics of `model_results` on `dataset`."""
    mode_warning = format_mode_warning(model_results[0].options)
    results = (result for row in model_results for result in row.results.values())
    measured = dict.fromkeys(key for result in results for key in result["test"])
    metrics = dict.fromkeys(key for key in _PAPER_METRICS if key in measured or not measured) | measured
    rows: Rows = {}
    baselines, status_notes = [], []
    for row in model_results:
        name = get_paper_name(row.options.model)
        published = {} if mode_warning else get_published_values(dataset, name)
        means = ((metric, make_mean_cell(row.get_test_values(metric))) for metric in metrics)
        rows[name] = {key: ValuePair(mean.value, published.get(key), 4, mean.text) for key, mean in means}
        if row.is_baseline and name not in EXTRA_MODELS:
            baselines.append(name)
        if row.failures:
            status_notes.append(f"{name} failed: {next(iter(row.failures.values()))}")
        elif row.timeout_count:
            status_notes.append(f"{name} was cut by its time budget.")
        warnings = (warning for result in row.results.values() for warning in result.get("warnings", ()))
        status_notes += warnings
    baseline_columns = {key: [rows[name][key] for name in baselines] for key in metrics}
    footer = {
        f"{name}, gain in %": {key: _compute_gain(row[key], baseline_columns[key]) for key in row}
        for name, row in rows.items()
        if baselines and name not in (*baselines, *EXTRA_MODELS)
    }
    seed_count = max(len(row.results) for row in model_results)
    seeds = f"as mean and standard deviation over {seed_count} seeds" if seed_count > 1 else "on one seed"
    notes = [
        f"Test metrics, {seeds}.",
        *_describe_training(dataset, model_results),
        "A gain is relative to the best of the paper's baselines in its column." if footer else "",
        _describe_shortfalls(rows),
        "The paper uses a different split of this data set." if dataset == "ml-20m" else "",
        mode_warning,
    ]
    return PaperTable(
        2, "accuracy", dataset, rows, list(dict.fromkeys(filter(None, notes + status_notes))), footer
    )


def _describe_training(dataset: str, model_results: Sequence[ModelResult]) -> list[str]:
    """Return notes on how the training of the paper's models differs from the published one."""
    runs = [row.options for row in model_results if row.options.model not in EXTRA_MODELS]
    notes = ["Nothing was tuned here, and each epoch was selected on validation."]
    if any(run.preset == "fast" for run in runs):
        notes.append("preset=fast changes how the models are optimized, for example with hard negatives.")
    if names := [
        run.model for run in runs if run.preset == "paper" and get_authors_options(dataset, run.model)
    ]:
        notes.append(f"The defaults of {', '.join(names)} are their authors' options for this data set.")
    if not any(row.options.refit for row in model_results):
        notes.append("The authors' code trains on the validation split too, which --refit does.")
    return notes


def _describe_shortfalls(rows: Rows) -> str:
    """Return a note on the rows that are clearly below their published value, or an empty string."""
    pairs = {name: row[_SHORTFALL_METRIC] for name, row in rows.items() if _SHORTFALL_METRIC in row}
    ratios = {name: _compute_ratio(pair.measured, pair.published) for name, pair in pairs.items()}
    entries = [
        f"{name} ({ratio:.1%})"
        for name, ratio in ratios.items()
        if ratio is not None and ratio < _SHORTFALL_RATIO
    ]
    return (
        f"Below {_SHORTFALL_RATIO:.0%} of the published {_SHORTFALL_METRIC}: {', '.join(entries)}."
        if entries
        else ""
    )


def _compute_gain(pair: ValuePair, baselines: list[ValuePair]) -> ValuePair:
    def compute_percent(value: float | None, others: list[float | None]) -> float | None:
        ratio = _compute_ratio(value, max(filter(None, others), default=None))
        return None if ratio is None else 100 * (ratio - 1)

    measured = compute_percent(pair.measured, [other.measured for other in baselines])
    return ValuePair(measured, compute_percent(pair.published, [other.published for other in baselines]), 2)


def _compute_ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator is not None and denominator else None


def build_epoch_time_table(dataset: str, model_results: Sequence[ModelResult]) -> PaperTable | None:
    """Return Table 3, the seconds per epoch on `dataset`, or None if none of its models was run."""
    measured = {get_paper_name(row.options.model): row.epoch_seconds for row in model_results}
    published = {name: get_published_values(dataset, name).get(_SECONDS_KEY) for name in _TIMED_MODELS}
    seconds = {name: ValuePair(measured[name], published[name], 2) for name in published if name in measured}
    results = [result for row in model_results for result in row.results.values()]
    if not seconds or not results:
        return None
    rows = {name: {_SECONDS_KEY: pair} for name, pair in seconds.items()}
    if kgcl := seconds.get("KGCL"):
        for name, pair in seconds.items():
            ratio = _compute_ratio(pair.measured, kgcl.measured)
            rows[name][_RATIO_KEY] = ValuePair(ratio, _compute_ratio(pair.published, kgcl.published), 2)
    devices = sorted({f"{result['device']}, threads={result['config']['threads']}" for result in results})
    notes = [f"Training time without validation, on {' and '.join(devices)}. Runs may have been concurrent."]
    if any(pair.published for pair in seconds.values()):
        notes.append("The published times are from other hardware, so compare the ratios, not the seconds.")
    return PaperTable(3, "training time", dataset, rows, notes)
