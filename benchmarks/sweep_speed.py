"""The wall time of a sweep of 16 trials, compared with the same 16 runs in sequence."""

import json
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import build_parser, measure_seconds, prepare_dataset, run_python, time_command

MODELS, SEEDS = ("HCMKR-C", "HCMKR-D", "HCMKR-P", "LightGCN"), (1, 2, 3, 4)
SCRIPT = Path(__file__).parent.parent / "run_recbole.py"

if __name__ == "__main__":
    args = build_parser(__doc__, "ml-100k").parse_args()
    data_flags = (f"--dataset={args.dataset}", f"--data_path={prepare_dataset(args).parent}")
    with TemporaryDirectory() as directory:
        spec = {"seeds": SEEDS, "studies": {"all": {"vary": {"model": MODELS}}}}
        Path(directory, "spec.yaml").write_text(json.dumps(spec))
        parallel, serial = time_command("sweep", "spec.yaml", *data_flags, cwd=directory), 0.0
        for model, seed in product(MODELS, SEEDS):
            run_path = Path(directory, f"{model}-{seed}")
            flags = (f"--model={model}", f"--seed={seed}", f"--output={run_path}", *data_flags)
            serial += (seconds := measure_seconds(partial(run_python, SCRIPT, *flags, cwd=directory)))
            recall = json.loads((run_path / "result.json").read_text())["test"]["recall@20"]
            print(f"{model}, seed {seed}: {seconds:.0f} s, test Recall@20 {recall:.4f}", flush=True)
    print(f"sweep {parallel:.0f} s, in sequence {serial:.0f} s, ratio {parallel / serial:.2f}")
