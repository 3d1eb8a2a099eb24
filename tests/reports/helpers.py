"""Names and accessors that the report tests share."""

from pathlib import Path

import pandas as pd
import pytest

from recbole_hcmkr.reports.model_results import find_runs, load_model_results
from recbole_hcmkr.reports.result_table import Leaderboard

# These contain characters that HTML, Markdown, LaTeX or a spreadsheet would interpret.
DATASET = "<b>a_b & 50% #1 $x$ {y} 東"
MODEL = "=my_model:Custom_Model"
LABEL = r"Ours (λ=0, é) \input"
SEEDS = (1, 2, 3)
REPORTS_GROUP = pytest.mark.xdist_group("reports")


def load_leaderboard(*directories, **arguments):
    return Leaderboard(load_model_results(find_runs(list(map(Path, directories)))), **arguments)


def read_leaderboard_csv(directory, dataset=DATASET):
    frame = pd.read_csv(directory / "leaderboard.csv")
    return frame[frame["dataset"] == dataset].set_index("model")


def get_cell_texts(table):
    return {row[0].text: [cell.text + cell.superscript for cell in row] for row in table.rows + table.footer}
