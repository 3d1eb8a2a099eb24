"""RecBole's RecVAE, with the alternating encoder and decoder passes of RecVAETrainer."""

from collections.abc import Iterator
from functools import partial

from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.model import general_recommender

from recbole_hcmkr.training.hooks import Pass


class RecVAE(general_recommender.RecVAE):
    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        self.pass_counts = ((self.encoder, config["n_enc_epochs"]), (self.decoder, config["n_dec_epochs"]))

    def training_passes(self, epoch: int) -> Iterator[Pass]:
        for module, pass_count in self.pass_counts:
            is_encoder = module is self.encoder
            self.encoder.requires_grad_(is_encoder)
            self.decoder.requires_grad_(not is_encoder)
            for _ in range(pass_count):
                yield "users", partial(self.calculate_loss, encoder_flag=is_encoder)
            if is_encoder:
                self.update_prior()
