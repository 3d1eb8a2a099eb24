"""Similarity of items from their links to the knowledge graph."""

import numpy as np
import scipy.sparse as sp

from recbole_hcmkr.data.training_set import invert_indices
from recbole_hcmkr.ops.item_item import compute_idf_vectors, make_degree_scaling
from recbole_hcmkr.ops.top_products import multiply_top_k
from recbole_hcmkr.scoring import cold_start

MAX_ENTITY_DEGREE = {"entities": 300, "content": 2000}
"""An entity with more items is uninformative, and its cost is quadratic in its degree."""
_ENTITY_NEIGHBOUR_COUNT = 50


def _count_degrees(links: sp.csr_array) -> np.ndarray:
    return np.bincount(links.indices, minlength=links.shape[1])


def _drop_common_entities(links: sp.csr_array, degrees: np.ndarray, max_degree: int) -> sp.csr_array:
    rare_links = sp.csr_array(links @ sp.diags_array(degrees <= max_degree, dtype=np.float32))
    rare_links.eliminate_zeros()
    return rare_links


def weight_rare_links(links: sp.csr_array, trained_links: sp.csr_array | None = None) -> sp.csr_array:
    """Return the [items, entities] `links`, weighted so that two rows' product is Σ 1/degree.

    The sum is over their common rare entities. Degrees are counted in `trained_links`, by default `links`.
    """
    degrees = _count_degrees(links if trained_links is None else trained_links)
    weighted = links @ make_degree_scaling(degrees, -0.5)
    return _drop_common_entities(weighted, degrees, MAX_ENTITY_DEGREE["entities"])


def compute_graph_factors(links: sp.csr_array, trained_links: sp.csr_array) -> dict[str, sp.csr_array]:
    """Return `links` in the two weightings whose inner products are the graph's similarity matrices."""
    content = compute_idf_vectors(links, trained_links)
    content = _drop_common_entities(content, _count_degrees(trained_links), MAX_ENTITY_DEGREE["content"])
    return {"entities": weight_rare_links(links, trained_links), "content": content}


class ColdTargets:
    """Items without events, and their nearest trained items. Matrices are [targets, items] unless noted.

    Target 0 is padding. The cold items follow, and then the simulated ones.
    """

    def __init__(self, trained_links: sp.csr_array, links: sp.csr_array, simulated_items: np.ndarray) -> None:
        """Take the trained and the cold items' links, and the trained items to treat as cold."""
        self.links = links = sp.vstack([trained_links[[0]], links, trained_links[simulated_items]], "csr")
        """[targets, entities]"""
        padding = np.zeros(links.shape[0] - len(simulated_items), int)
        self.target_indices = invert_indices(np.r_[padding, simulated_items], trained_links.shape[0])
        """[items]: the target index of each simulated cold item, and 0 for the others."""
        self.target_indices[0] = 0
        is_neighbour = self.target_indices == 0
        self.item_factors = compute_graph_factors(trained_links, trained_links)
        self.target_factors = compute_graph_factors(links, trained_links)
        self.content_similarity = cold_start.compute_content_similarity(links, trained_links, is_neighbour)
        weights = self.content_similarity.power(cold_start.SIMILARITY_EXPONENT)
        self.mix = cold_start.normalize_row_sums(weights)
        """Each target as a weighted mean of its content neighbours."""
        targets, items = self.target_factors["entities"], self.item_factors["entities"]
        neighbours = sp.diags_array(is_neighbour.astype(np.float32)) @ items
        self.entity_similarity = multiply_top_k(targets, neighbours.T, _ENTITY_NEIGHBOUR_COUNT)
        self.entity_mix = cold_start.normalize_row_sums(self.entity_similarity)
        """As `mix`, over wider neighbourhoods: one common rare entity, such as an author, suffices."""
        self.matrices: dict[str, sp.csr_array] = {}
        """As `SourceContext.matrices`, for the derived sources."""
