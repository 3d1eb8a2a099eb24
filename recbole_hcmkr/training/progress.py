"""The progress bar, the log level and the TensorBoard log."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from tqdm import tqdm

from recbole_hcmkr.options.evaluation import format_mode_suffix
from recbole_hcmkr.scoring.protocols import Record
from recbole_hcmkr.training.loop import TrainingLoop


@contextmanager
def use_log_level(state: str | None) -> Iterator[None]:
    """Set the package's log level to `state` within the block. INFO and None keep the caller's level."""
    logger = logging.getLogger("recbole_hcmkr")
    previous_level = logger.level
    logger.setLevel(previous_level if state in (None, "INFO") else str(state).upper())
    try:
        yield
    finally:
        logger.setLevel(previous_level)


def run_with_progress_bar(loop: TrainingLoop, label: str, is_visible: bool) -> Iterator[Record]:
    """Yield from `loop.run_epochs()`, with a progress bar that ends where early stopping would."""
    metric, decimals = loop.config["valid_metric"].lower(), loop.config["loss_decimal_place"]
    name = metric + format_mode_suffix(loop.config.final_config_dict, "valid")
    with tqdm(
        desc=label,
        total=loop.last_epoch,
        initial=loop.progress.epochs,
        disable=not is_visible,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        miniters=0,
        smoothing=0.05,
        dynamic_ncols=True,
        bar_format="{desc} |{bar}| epoch {n:.1f}/{total} [{elapsed}, {remaining} left{postfix}]",
    ) as bar:

        def advance_bar(fractional_epoch: float) -> None:
            bar.update(max(0, min(fractional_epoch, bar.total) - bar.n))

        loop.on_step = advance_bar
        for record in loop.run_epochs():
            bar.total = loop.progress.epochs if loop.progress.stopped else loop.last_epoch
            best = f", best {name} {loop.progress.valid[metric]:.4f}" if loop.progress.valid else ""
            bar.set_postfix_str(f"loss {record['loss']:.{decimals}f}{best}", refresh=False)
            bar.n = min(bar.n, bar.total)
            advance_bar(loop.progress.epochs)
            yield record


class ScalarLog:
    """A TensorBoard event file that starts with `history`, replacing that of an interrupted run.

    It is written directly, since SummaryWriter's thread would swallow the error of a full disk.
    """

    def __init__(self, log_directory: Path, history: Iterable[Record]) -> None:
        log_directory.mkdir(parents=True, exist_ok=True)
        self.path = log_directory / "events.out.tfevents.hcmkr"
        header = Event(wall_time=time.time(), file_version="brain.Event:2")
        self._write_events("wb", [header, *map(_build_event, history)])

    def add_record(self, record: Record) -> None:
        """Append the `record` of an epoch."""
        self._write_events("ab", [_build_event(record)])

    def _write_events(self, mode: str, events: list[Event]) -> None:
        with self.path.open(mode) as stream:
            for event in events:
                RecordWriter(stream).write(event.SerializeToString())


def _build_event(record: Record) -> Event:
    scalars = {f"valid/{key}": value for key, value in record.get("valid", {}).items()}
    scalars = {"train/loss": record["loss"], **scalars}
    values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
    return Event(wall_time=time.time(), step=record["epoch"], summary=Summary(value=values))
