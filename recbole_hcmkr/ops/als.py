"""Weighted matrix factorization (Hu, Koren and Volinsky, 2008), by the implicit library."""

import math

import scipy.sparse as sp
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor


def get_default_alpha(interactions: sp.csr_array) -> float:
    """Return the weight of a positive pair. It grows with the sparsity of `interactions`."""
    return 0.7 / math.sqrt(interactions.nnz / math.prod(interactions.shape))


def fit_als(
    interactions: sp.csr_array, factor_count: int, *, alpha: float, ridge: float, iterations: int, seed: int
) -> tuple[Tensor, Tensor]:
    """Return the [users, factors] and [items, factors] CPU tensors for the binary `interactions`.

    A positive pair has the weight `alpha` and any other pair 1. `ridge` is the L2 coefficient.
    """
    from implicit.cpu.als import AlternatingLeastSquares  # not needed for serving

    with threadpool_limits(1, "blas"):  # implicit runs its own threads, each of which calls BLAS
        threads = torch.get_num_threads()
        model = AlternatingLeastSquares(
            factor_count, ridge, alpha, iterations=iterations, num_threads=threads, random_state=seed
        )
        model.fit(sp.csr_matrix(interactions), show_progress=False)
    return torch.from_numpy(model.user_factors), torch.from_numpy(model.item_factors)
