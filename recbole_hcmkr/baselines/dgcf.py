"""RecBole's DGCF, which samples more nodes than exist when an epoch has few batches."""

from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.model import general_recommender


class DGCF(general_recommender.DGCF):
    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.cor_batch_size: int = min(self.cor_batch_size, self.n_users, self.n_items)
