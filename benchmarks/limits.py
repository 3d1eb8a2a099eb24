"""The CPU time of each kernel of a training step, compared with its roofline bound."""

import torch

from benchmarks.common import (
    build_parser,
    build_untrained_scorer,
    load_dataset,
    measure_seconds,
    prepare_dataset,
    rank_test_users,
)
from recbole_hcmkr.model.encoder import ITEMS, USERS
from recbole_hcmkr.model.losses import normalize_rows
from recbole_hcmkr.ops.dense import compute_inner_products
from recbole_hcmkr.ops.softmax import sum_log_partition
from recbole_hcmkr.training.loop import build_optimizer
from recbole_hcmkr.utils.resources import get_core_limit, retain_freed_memory


def measure_peak_rates():
    """Return the FLOP/s of a large matrix product, and the bytes/s that a large copy reads and writes."""
    square, source, target = torch.randn(2048, 2048), torch.ones(2**26), torch.ones(2**26)
    return (
        2 * 2048**3 / measure_seconds(lambda: compute_inner_products(square, square), 9),
        2 * source.nbytes / measure_seconds(lambda: target.copy_(source), 9),
    )


def iterate_kernels(options, corpus):
    """Yield each kernel's name, function, FLOP count of dense products, and bytes of rows accessed."""
    scorer, train = build_untrained_scorer(options, corpus)
    model, config, dimension = scorer.model, scorer.config, options["embedding_size"]
    users, items = (
        normalize_rows(torch.randn(count, dimension)).requires_grad_()
        for count in (model.n_users, model.n_items)
    )
    queries, row_bytes = normalize_rows(torch.randn(2048, dimension)).requires_grad_(), 4 * dimension
    yield (
        "all-node contrast, with gradient",
        lambda: sum(sum_log_partition(queries, keys, 1) for keys in (users, items)).backward(),
        3 * 2 * len(queries) * (len(users) + len(items)) * dimension,
        0,
    )
    graph = model.graph
    yield (
        "one encoder layer",
        lambda: (graph[USERS] @ items, graph[ITEMS] @ users),
        0,
        row_bytes * (2 * graph[USERS].host.nnz + len(users) + len(items)),
    )
    # An edge's rows are gathered once for its logit and once for the sum, and twice each for the gradients.
    yield (
        "knowledge aggregation, with gradient",
        lambda: model.aggregate(model.weights()).knowledge.sum().backward(),
        0,
        row_bytes * 6 * len(model.triples.items),
    )
    model.user_embedding.grad = torch.randn_like(model.user_embedding)
    yield (
        "Adam",
        build_optimizer(model, config).step,
        0,
        7 * sum(parameter.nbytes for parameter in model.parameters()),
    )
    yield (
        "ranking all items for all users",
        lambda: rank_test_users(options, corpus, scorer, train),
        2 * len(users) * len(items) * dimension,
        0,
    )


if __name__ == "__main__":
    args = build_parser(__doc__, "book-shape").parse_args()
    torch.set_num_threads(get_core_limit())
    dataset = load_dataset(prepare_dataset(args), preset="paper", use_gpu=False)
    with retain_freed_memory():
        flop_rate, bandwidth = measure_peak_rates()
        print(f"{flop_rate / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.0f} GB/s")
        for name, kernel, flop_count, byte_count in iterate_kernels(*dataset):
            seconds, bound = measure_seconds(kernel, 5), flop_count / flop_rate + byte_count / bandwidth
            ratio = f"{seconds / bound:.1f} times its bound of {1000 * bound:,.1f} ms"
            print(f"{name:<38}{1000 * seconds:>7,.1f} ms, {ratio}")
