"""RecBole's `log_wandb`. The metric names are RecBole's, so that its runs and these share their charts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from recbole_hcmkr.errors import OptionError
from recbole_hcmkr.options.evaluation import PHASES, format_mode_warning, get_eval_mode
from recbole_hcmkr.options.schema import RunOptions
from recbole_hcmkr.scoring.protocols import Record


@dataclass
class Tracker:
    """Logs to a Weights & Biases run, or nowhere if that is None."""

    wandb_run: Any = None

    def log_epoch(self, record: Record, stage: str) -> None:
        """Log the `record` of an epoch of `stage`: train, refit or all."""
        if self.wandb_run is None:
            return
        step = max(record["epoch"] - 1, 0)
        if "loss" in record:
            self.wandb_run.log({f"{stage}/train_loss": record["loss"], "train_step": step})
        if "valid" in record:
            metrics = {f"valid/{name}": value for name, value in record["valid"].items()}
            self.wandb_run.log(metrics | {"valid_step": step})

    def log_test(self, metrics: dict[str, float]) -> None:
        """Add the test `metrics` to the summary."""
        if self.wandb_run is not None:
            self.wandb_run.summary.update({f"eval/{name}": value for name, value in metrics.items()})


@contextmanager
def open_tracker(options: RunOptions) -> Iterator[Tracker]:
    """Yield the tracker that `options` select. It uses the caller's wandb run if one is active."""
    if not options.log_wandb:
        yield Tracker()
        return
    try:
        import wandb
    except ImportError:
        raise OptionError("log_wandb needs the wandb package. Install it with `pip install wandb`.") from None
    if wandb.run is not None:
        yield Tracker(wandb.run)
        return
    tags = sorted({get_eval_mode(options, phase) for phase in PHASES})
    notes = format_mode_warning(options) or None
    try:
        run = wandb.init(project=options.wandb_project, config=options.to_dict(), tags=tags, notes=notes)
    except (wandb.Error, ValueError) as error:
        raise OptionError(
            f"log_wandb: {error} To log on this machine only, set WANDB_MODE=offline."
        ) from None
    with run:
        for stage in ("train", "refit", "all"):
            run.define_metric(f"{stage}/*", step_metric="train_step")
        run.define_metric("valid/*", step_metric="valid_step")
        yield Tracker(run)
