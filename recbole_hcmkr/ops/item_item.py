"""Item similarity matrices, fitted on the CPU."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse as sp
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from recbole_hcmkr.errors import TrainingError

_BLOCK_ENTRIES = 2**22
_TRANSPOSE_BLOCK_ROWS = 128
"""Rows that are transposed at once, so that they fit the cache."""


def build_neighbour_matrix(values: Tensor, columns: Tensor, width: int) -> sp.csr_array:
    """Return the result of `find_largest_entries` as a sparse [rows, `width`] matrix."""
    size, k = values.shape
    entries = (tensor.cpu().numpy().ravel() for tensor in (values, columns))
    matrix = sp.csr_array((*entries, np.arange(size + 1, dtype=np.int32) * k), (size, width), copy=True)
    matrix.eliminate_zeros()
    return matrix


def compute_idf_vectors(links: sp.csr_array, reference_links: sp.csr_array) -> sp.csr_array:
    """Return the [items, entities] `links` as unit rows, with IDF weights from `reference_links`."""
    counts = np.bincount(reference_links.indices, minlength=reference_links.shape[1])
    values = np.log1p(reference_links.shape[0] / np.maximum(counts, 1))[links.indices] * links.data
    result = sp.csr_array((values, links.indices, links.indptr), links.shape)
    result.data = values / np.repeat(np.sqrt(result.power(2).sum(1)), np.diff(links.indptr))
    return result


def _invert_gram(gram: Tensor) -> Tensor:
    """Invert a positive definite matrix. On AMD CPUs, SciPy's LAPACK takes half the time of torch's."""
    from scipy.linalg import lapack  # not needed for serving

    with threadpool_limits(torch.get_num_threads(), "blas"):
        # LAPACK is column-major, so its upper triangle is our lower one.
        factor, error_code = lapack.spotrf(gram.numpy().T)
        if error_code:
            raise TrainingError("EASE's Gram matrix is not positive definite. Try a larger reg_weight.")
        lower = torch.from_numpy(lapack.spotri(factor, overwrite_c=True)[0].T)
    for start in range(0, len(lower), _TRANSPOSE_BLOCK_ROWS):
        rows = slice(start, start + _TRANSPOSE_BLOCK_ROWS)
        lower[rows, start:] += lower[start:, rows].tril(-1).T
    return lower


def fit_ease(
    interactions: sp.csr_array, ridges: Sequence[float], power: float, columns: np.ndarray | None = None
) -> Iterator[Tensor]:
    """Yield the regression of each item on all others (Steck, 2019), once for each of `ridges`.

    Args:
        interactions: A binary [users, items] matrix.
        ridges: As multiples of the Gram matrix's diagonal, averaged over the interactions.
        power: For the regression, an interaction is divided by this power of its user's and item's degrees.
            The resulting weights apply to unscaled interactions.
        columns: The items to include; by default all.

    Raises:
        TrainingError: If a ridge is too small for the factorization.
    """
    user_scaling = sp.diags_array(np.maximum(interactions.sum(1), 1) ** -power)
    interactions = interactions if columns is None else interactions[:, columns]
    counts = interactions.sum(0)
    item_scales = np.maximum(counts, 1) ** power
    scaled = user_scaling @ interactions @ sp.diags_array(1 / item_scales)
    gram = torch.empty(len(counts), len(counts))
    left, right = sp.csr_array(scaled.T, dtype=np.float32), sp.csr_array(scaled, dtype=np.float32)
    size = max(1, _BLOCK_ENTRIES // len(counts))
    for start in range(0, len(counts), size):
        gram[start : start + size] = torch.from_numpy((left[start : start + size] @ right).toarray())
    diagonal, scales = gram.diagonal().clone(), torch.from_numpy(item_scales)
    mean_diagonal = float(diagonal.numpy() @ counts / counts.sum())
    for ridge in ridges:
        gram.diagonal().copy_(diagonal + ridge * mean_diagonal)
        weights = _invert_gram(gram)
        yield weights.div_(-weights.diagonal()).fill_diagonal_(0).mul_(scales).div_(scales[:, None])


def make_degree_scaling(degrees: np.ndarray, exponent: float) -> sp.dia_array:
    """Return the float32 diagonal matrix of max(`degrees`, 1) to the power `exponent`."""
    return sp.diags_array(np.maximum(degrees, 1).astype(np.float32) ** exponent)
