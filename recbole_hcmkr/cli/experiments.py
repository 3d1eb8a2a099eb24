"""Options and set-up that `leaderboard`, `sweep` and `reproduce` share."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from recbole_hcmkr.cli.arguments import PATH, split_names
from recbole_hcmkr.options.schema import RunOptions
from recbole_hcmkr.runs.directory import slugify
from recbole_hcmkr.utils.files import lock_directory
from recbole_hcmkr.utils.ray_cluster import open_ray_session

TRAIN_OPTIONS_EPILOG = "Any option of `hcmkr train`, such as --dataset=NAME, is passed on to each run."


def _parse_seeds(text: str) -> int | list[int]:
    try:
        return list(map(int, split_names(text.strip("[]")))) if "," in text or "[" in text else int(text)
    except ValueError:
        raise click.BadParameter(f"'{text}' is neither a count nor a list such as 1,2,3.") from None


def add_experiment_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --seeds, --output, --address and --gpus_per_run to `command`."""
    for add_option in (
        click.option(
            "--gpus_per_run",
            type=click.FloatRange(0, 1, min_open=True),
            default=1.0,
            metavar="FRACTION",
            help="0.5 puts two runs on a GPU.",
        ),
        click.option("--address", metavar="RAY", help="A Ray cluster. By default a private Ray is started."),
        click.option(
            "--output", type=PATH, metavar="DIR", help="By default under runs/. Finished runs are skipped."
        ),
        click.option("--seeds", type=_parse_seeds, metavar="N", help="A count, or a list such as 1,2,3."),
    ):
        command = add_option(command)
    return command


@contextmanager
def open_experiment(
    output: Path | None, address: str | None, name: str, options: RunOptions
) -> Iterator[Path]:
    """Lock and yield the output directory, within a Ray session at `address`.

    `output` defaults to a directory that is named after the experiment's `name` and `options.dataset`.
    """
    default_output = Path(options.checkpoint_dir, f"{slugify(name)}-{slugify(options.dataset)}")
    output = (output or default_output).expanduser()
    output.mkdir(parents=True, exist_ok=True)
    gpu_id = options.gpu_id if options.use_gpu else ""
    try:
        with _interrupt_on_sigterm(), lock_directory(output), open_ray_session(address, gpu_id):
            yield output
    except (KeyboardInterrupt, OSError, _TerminatedError) as error:
        error.add_note("Run the same command to resume.")
        raise


class _TerminatedError(click.ClickException):
    exit_code = 128 + signal.SIGTERM


@contextmanager
def _interrupt_on_sigterm() -> Iterator[None]:
    """Unwind the block with KeyboardInterrupt on SIGTERM, since Ray propagates no other exception."""
    is_terminated = False

    def handle_sigterm(signal_number: int, frame: object) -> None:
        nonlocal is_terminated
        if not is_terminated:  # a second exception would interrupt the cleanup
            is_terminated = True
            raise KeyboardInterrupt

    previous_handler = signal.signal(signal.SIGTERM, handle_sigterm)
    try:
        yield
    except BaseException:
        if is_terminated:
            raise _TerminatedError("Terminated.") from None
        raise
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
