"""RecBole's NCL, with the clustering and warm-up of NCLTrainer."""

from collections.abc import Iterator
from importlib.util import find_spec

from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.model import general_recommender

from recbole_hcmkr.errors import OptionError
from recbole_hcmkr.training.hooks import Pass


class NCL(general_recommender.NCL):
    def __init__(self, config: Config, dataset: Dataset) -> None:
        if find_spec("faiss") is None:
            raise OptionError("RecBole's NCL clusters with faiss. Install it with `pip install faiss-cpu`.")
        if (m_step := config["m_step"]) != 1:
            raise OptionError(f"m_step={m_step}: NCL needs m_step=1, since checkpoints omit its clusters.")
        super().__init__(config, dataset)
        self.warm_up_epochs = config["warm_up_step"]

    def training_passes(self, epoch: int) -> Iterator[Pass]:
        self.e_step()
        end = -1 if epoch < self.warm_up_epochs else None  # the last term is the prototype loss
        yield "interactions", lambda batch: self.calculate_loss(batch)[:end]
