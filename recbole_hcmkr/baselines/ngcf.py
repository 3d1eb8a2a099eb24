"""RecBole's NGCF, without message dropout at evaluation."""

from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.model import general_recommender
from torch import nn


class NGCF(general_recommender.NGCF):
    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.training_dropout = config["message_dropout"]

    def train(self, mode: bool = True) -> nn.Module:
        self.message_dropout = self.training_dropout if mode else 0.0
        return super().train(mode)
