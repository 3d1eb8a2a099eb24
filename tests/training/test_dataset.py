"""The corpus behind RecBole's Dataset interface."""

from recbole_hcmkr.training.config import Config
from recbole_hcmkr.training.dataset import CorpusDataset
from tests.helpers import make_options


def test_dataset_loads_corpus_that_config_names(tiny, tiny_corpus):
    dataset = CorpusDataset(Config(make_options(tiny)))
    assert dataset.corpus.compute_fingerprints() == tiny_corpus.compute_fingerprints()
