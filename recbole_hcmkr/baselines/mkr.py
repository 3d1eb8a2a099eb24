"""RecBole's MKR, with the alternating tasks of MKRTrainer."""

from collections.abc import Iterator

from recbole.config import Config
from recbole.data.dataset import KnowledgeBasedDataset
from recbole.model import knowledge_aware_recommender

from recbole_hcmkr.training.hooks import Pass


class MKR(knowledge_aware_recommender.MKR):
    def __init__(self, config: Config, dataset: KnowledgeBasedDataset) -> None:
        super().__init__(config, dataset)
        self.kge_interval = config["kge_interval"]

    def training_passes(self, epoch: int) -> Iterator[Pass]:
        yield "interactions", self.calculate_rs_loss
        if epoch % self.kge_interval == 0:
            yield "triples", self.calculate_kg_loss
