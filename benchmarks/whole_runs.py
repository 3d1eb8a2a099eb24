"""The wall time of complete commands, compared with implicit's ALS and with a clone of an earlier commit."""

import json
import os
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import build_parser, prepare_dataset, time_command

ROOT = Path(__file__).parent.parent
ALS_FLAGS = ("--model=iALS", "--embedding_size=256", "--iterations=10", "--alpha=40", "--reg_weight=60")


def time_in_clone(clone, *arguments):
    return time_command(*arguments, env=os.environ | {"PYTHONPATH": str(clone.resolve())})


def time_training(label, clone, *arguments):
    """Print a run's metrics, and return the seconds of the command and of its fits."""
    with TemporaryDirectory() as output:
        total = time_in_clone(clone, "train", *arguments, "--show_progress=false", f"--output={output}")
        result = json.loads(Path(output, "result.json").read_text())
    fit, test = result["seconds"]["train"] + result["seconds"].get("blend", 0), result["test"]
    print(
        f"{label:<22}{total:>7.1f} s, of which {fit:.1f} s to fit; {result['peak_memory_mb']:,} MB; "
        f"best epoch {result['best_epoch']} of {result['epochs']}; "
        f"Recall@20 {test['recall@20']:.4f}, NDCG@20 {test['ndcg@20']:.4f}",
        flush=True,
    )
    return total, fit


def time_recommendation(label, clone):
    """Print and return the seconds of `hcmkr recommend` for one user of ml-100k."""
    with TemporaryDirectory() as run:
        time_in_clone(clone, "train", "--dataset=ml-100k", "--epochs=1", f"--output={run}")
        seconds = statistics.median(time_in_clone(clone, "recommend", run, "--users=1") for _ in range(5))
    print(f"{label:<22}{seconds:>7.2f} s", flush=True)
    return seconds


def main():
    parser = build_parser(__doc__, "book-shape")
    parser.add_argument("--earlier", type=Path, help="a clone of the commit to compare with")
    parser.add_argument(
        "--only", default="ItemBlend,HCMKR,HCMKRPlus,recommend", help="a subset of the default"
    )
    args = parser.parse_args()
    data_flags = f"--dataset={args.dataset}", f"--data_path={prepare_dataset(args).parent}"
    clones = {"": ROOT} | ({", earlier": args.earlier} if args.earlier else {})
    for task in args.only.split(","):
        if task == "ItemBlend":
            models = {task: ["--model=ItemBlend"], "ALS": ALS_FLAGS}
            seconds = [time_training(name, ROOT, *flags, *data_flags)[1] for name, flags in models.items()]
        elif task == "recommend":
            seconds = [time_recommendation(task + suffix, clone) for suffix, clone in clones.items()]
        else:
            flags = f"--model={task}", "--refit=true", *data_flags
            seconds = [time_training(task + suffix, clone, *flags)[0] for suffix, clone in clones.items()]
        if len(seconds) == 2:
            print(f"ratio: {seconds[0] / seconds[1]:.2f}", flush=True)


if __name__ == "__main__":
    main()
