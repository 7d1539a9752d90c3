"""Ward clustering and the silhouette on weighted points, so that equal steps are handled once."""

import numpy as np

from truepath_analytics.reliability.corpus import Floats, Ints


def squared_distances(points: Floats, others: Floats) -> Floats:
    squares: Floats = (points**2).sum(1)[:, None] + (others**2).sum(1) - 2 * points @ others.T
    return squares.clip(0)


def pair_distances(points: Floats) -> Floats:
    centred = points - points.mean(0)
    squares = squared_distances(centred, centred)
    np.fill_diagonal(squares, 0)
    return np.sqrt(np.minimum(squares, squares.T))


def ward_partitions(distances: Floats, weights: Floats, most: int) -> dict[int, Ints]:
    """Each point's cluster, for 1 to `most` clusters, by the nearest-neighbour chain."""
    n, size = len(weights), weights.astype(float)
    cost = distances**2 * np.outer(size, size) / np.add.outer(size, size)
    np.fill_diagonal(cost, np.inf)
    merges: list[tuple[float, int, int]] = []
    trail: list[int] = []
    while len(merges) < n - 1:
        trail = trail or [int(size.argmax())]
        a = trail[-1]
        b = int(cost[a].argmin())
        # On a tie the way back wins, or the trail could go round for ever.
        if len(trail) == 1 or cost[a, b] < cost[a, trail[-2]]:
            trail.append(b)
            continue
        a, b = trail.pop(), trail.pop()
        merges.append((float(cost[a, b]), a, b))
        merged = (size[a] + size) * cost[a] + (size[b] + size) * cost[b] - size * cost[a, b]
        cost[a] = cost[:, a] = merged / (size[a] + size[b] + size)
        cost[b] = cost[:, b] = np.inf
        size[a], size[b] = size[a] + size[b], 0

    cluster = np.arange(n)
    partitions = {n: cluster.copy()} if n <= most else {}
    for done, (_, a, b) in enumerate(sorted(merges, key=lambda merge: merge[0]), 1):
        cluster[cluster == cluster[b]] = cluster[a]
        if n - done <= most:
            partitions[n - done] = np.unique(cluster, return_inverse=True)[1]
    return partitions


def silhouette(distances: Floats, weights: Floats, cluster: Ints) -> float:
    """The mean silhouette, as if each point were repeated `weights` times."""
    points = np.arange(len(weights))
    members = np.zeros((len(weights), int(cluster.max()) + 1))
    members[points, cluster] = weights
    totals, sizes = distances @ members, members.sum(0)
    own = totals[points, cluster] / np.maximum(sizes[cluster] - 1, 1)
    means = totals / sizes
    means[points, cluster] = np.inf
    nearest = means.min(1)
    scores = (nearest - own) / np.maximum(np.maximum(own, nearest), 1e-300)
    return float(np.average(np.where(sizes[cluster] > 1, scores, 0), weights=weights))
