"""RecBole's KGIN, without torch_scatter and without edge dropout at evaluation."""

from recbole.model import knowledge_aware_recommender
from torch import Tensor

from recbole_hcmkr.baselines.common.options import derive_relational_options
from recbole_hcmkr.baselines.common.triple_propagation import RelationalRecommender


class KGIN(RelationalRecommender, knowledge_aware_recommender.KGIN):
    auto_settings = staticmethod(derive_relational_options)

    def forward(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return RecBole's outputs, with the entity embeddings restricted to the items."""
        intent_logits = self.gcn.disen_weight_att
        intents = intent_logits.softmax(1) @ self.gcn.relation_embedding.weight
        latents = self.latent_embedding.weight
        users, items = self._encode_structure(lambda users: (users @ latents.T).softmax(1) @ intents)
        return users, items, self.gcn.calculate_cor_loss(intent_logits)
