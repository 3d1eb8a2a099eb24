"""The published values in a run's summary."""

from recbole_hcmkr.reports.summary import format_run_summary
from tests.helpers import train_run


def test_only_the_papers_datasets_show_published_values_and_protocol_differences(tiny):
    result = train_run(tiny, "run", epochs=1)
    assert "ublished" not in format_run_summary(result)

    lines = format_run_summary(result | {"dataset": "yelp2018"}).splitlines()
    assert lines[1].split() == ["recall@10", "recall@20", "ndcg@10", "ndcg@20"]
    assert lines[4].split() == ["published", "0.0469", "0.0835", "0.0395", "0.0542"]
    assert "--refit" in lines[-1] and "another draw" not in lines[-1]

    summary = format_run_summary(result | {"dataset": "ml-20m", "fitted_on": ["train", "valid"]})
    assert "another draw" in summary and "--refit" not in summary
