"""The paper's equations as written, with every map, one edge at a time. Slow, and meant for float64."""

import torch


def inner(x, y):
    """Return the Lorentzian inner product."""
    return -x[0] * y[0] + x[1:] @ y[1:]


def origin(size, c):
    return torch.cat([c.sqrt()[None], torch.zeros(size)])


def exp(z, c):
    """Return Eq. 5."""
    if not z.any():  # the limit, with its slope
        return torch.cat([c.sqrt()[None], z])
    angle = z.norm() / c.sqrt()
    return (
        angle.cosh() * origin(len(z), c) + c.sqrt() * angle.sinh() * torch.cat([torch.zeros(1), z]) / z.norm()
    )


def distance(x, y, c):
    """Return Eq. 10."""
    return c.sqrt() * torch.acosh(-inner(x, y) / c)


def log(x, c):
    """Return Eq. 4 at the origin, without the leading zero."""
    if not x[1:].any():
        return x[1:]
    o = origin(len(x) - 1, c)
    direction = x + inner(o, x) / c * o
    return (distance(o, x, c) * direction / inner(direction, direction).sqrt())[1:]


class Oracle:
    """`masks` are the dropout masks, in the order in which the model drew them."""

    def __init__(self, corpus, model, masks):
        self.options, self.masks = model.options, iter(masks)
        self.users, self.items = range(len(corpus.user_ids)), range(len(corpus.item_ids))
        self.pairs = list(zip(corpus.user_indices.tolist(), corpus.item_indices.tolist(), strict=True))
        entity_rows = {entity: row for row, entity in enumerate(model.triples.entities.tolist())}
        self.neighbours = {item: [] for item in self.items}
        for head, relation, tail in corpus.triples.tolist():
            if head in self.items:
                self.neighbours[head].append((relation, entity_rows[tail]))
            if tail in self.items:
                self.neighbours[tail].append((relation + model.n_relations, entity_rows[head]))

    def compute_attention(self, weights, entities, item):
        """Return Eqs. 7 to 11."""
        c, logits = weights.curvature, []
        for relation, tail in self.neighbours[item]:
            joined = exp(torch.cat([entities[tail], entities[item]]), c)
            projected = exp(weights.projection @ log(joined, c), c)
            if self.options.geometry == "euclidean":
                logits.append(
                    torch.nn.functional.leaky_relu(weights.relations[relation] @ log(projected, c), 0.2)
                )
            else:
                d = distance(exp(weights.relations[relation], c), projected, c)
                logits.append(1 / (torch.exp((d - self.options.c1) / self.options.c2) + 1))
        return torch.stack(logits).softmax(0) if logits else []

    def compute_layers(self, weights, dropout):
        """Return Eqs. 6 and 12: for each layer, the users' points and the items' points."""
        c, zero = weights.curvature, torch.zeros(self.options.embedding_size)
        knowledge_mask, user_mask, item_mask = (next(self.masks) if dropout else [1] * 999 for _ in range(3))
        entities, items = [log(exp(z, c), c) for z in weights.entities], []
        for item in self.items:
            terms = zip(self.compute_attention(weights, entities, item), self.neighbours[item], strict=True)
            knowledge = sum((weight * entities[tail] for weight, (_, tail) in terms), zero)
            items.append(exp((entities[item] + knowledge * knowledge_mask[item]) * item_mask[item], c))
        layers = [([exp(weights.users[user] * user_mask[user], c) for user in self.users], items)]
        for _ in range(self.options.n_layers):
            users, items = ([log(x, c) for x in points] for points in layers[-1])
            to_users, to_items = [zero for _ in users], [zero for _ in items]
            for user, item in self.pairs:
                degrees = sum(u == user for u, _ in self.pairs) * sum(i == item for _, i in self.pairs)
                to_users[user] = to_users[user] + items[item] / degrees**0.5
                to_items[item] = to_items[item] + users[user] / degrees**0.5
            layers.append(([exp(z, c) for z in to_users], [exp(z, c) for z in to_items]))
        return layers

    def compute_view(self, layers, layer_index, c):
        """Return the users and items of one layer or of the mean, back in the tangent space."""
        selected_layers = layers if layer_index == "mean" else [layers[layer_index]]
        return [
            sum(torch.stack([log(x, c) for x in layer[side]]) for layer in selected_layers)
            / len(selected_layers)
            for side in (0, 1)
        ]

    def compute_scores(self, weights):
        """Return Eq. 18."""
        users, items = self.compute_view(self.compute_layers(weights, False), "mean", weights.curvature)
        return users @ items.T

    def prune_weights(self, weights):
        """Return Eq. 16."""
        magnitudes = torch.cat([weight.detach().abs().flatten() for weight in weights]).sort().values
        threshold = magnitudes[round(self.options.prune_ratio * len(magnitudes)) - 1]
        return type(weights)(*(weight * (weight.abs() > threshold) for weight in weights))

    def compute_info_nce(self, first, second, anchors):
        """Return Eq. 19."""
        similarity = torch.dot
        if self.options.contrast_similarity == "cosine":
            similarity = lambda x, y: torch.cosine_similarity(x, y, dim=0, eps=1e-6)  # noqa: E731
        candidates = range(1, len(second)) if self.options.contrast_negatives == "all" else anchors

        def exp_similarity(a, b):
            return torch.exp(similarity(first[a], second[b]) / self.options.temperature)

        return sum(
            -torch.log(exp_similarity(a, a) / sum(exp_similarity(a, b) for b in candidates)) for a in anchors
        ) / len(anchors)

    def compute_loss(self, weights, variant, users, positives, negatives):
        """Return Eqs. 13 to 17 and 20."""
        c = weights.curvature
        layers = self.compute_layers(weights, variant != "HCMKR-P")
        first = by_user, by_item = self.compute_view(layers, "mean", c)
        triples = list(zip(users, positives, negatives, strict=True))
        loss = sum(
            -torch.sigmoid(by_user[u] @ by_item[i] - by_user[u] @ by_item[j]).log() for u, i, j in triples
        )
        for u, i, j in triples:
            squares = (
                row.square().sum() for row in (weights.users[u], weights.entities[i], weights.entities[j])
            )
            loss = loss + self.options.reg_weight * sum(squares) / 2
        if variant == "HCMKR-C":
            first, second = (
                self.compute_view(layers, layer_index, c) for layer_index in self.options.contrast_layers
            )
        elif variant == "HCMKR-D":
            second = self.compute_view(self.compute_layers(weights, True), "mean", c)
        else:
            pruned = self.prune_weights(weights)
            second = self.compute_view(self.compute_layers(pruned, False), "mean", pruned.curvature)
        contrast = sum(
            self.compute_info_nce(first[n], second[n], set(ids)) for n, ids in enumerate((users, positives))
        )
        return loss / len(triples) + self.options.contrast_weight * contrast
