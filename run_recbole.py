"""Train a model: python run_recbole.py --model=HCMKR --dataset=ml-100k [--KEY=VALUE ...]"""

import sys

from recbole_hcmkr.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
