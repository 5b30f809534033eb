"""The minimum-cost partition of a pixel grid into lesion and background."""

import numpy as np

RESOLUTION = 32
"""Capacities are integers: this many per unit of cost."""
NEIGHBOURS = (
    (np.s_[:, :-1], np.s_[:, 1:]),
    (np.s_[:-1], np.s_[1:]),
    (np.s_[:-1, :-1], np.s_[1:, 1:]),
    (np.s_[:-1, 1:], np.s_[1:, :-1]),
)
"""With the diagonals, or outlines would come out square."""


def solve_min_cut(unary: np.ndarray, pairwise: np.ndarray) -> np.ndarray:
    """The mask that maximises the sum of `unary` inside it, minus the weights of the edges that it cuts.

    The edge weight of two neighbours is their mean `pairwise` value over their distance.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order, maximum_flow

    pixels = np.arange(unary.size).reshape(unary.shape)
    first, second = (np.concatenate([pixels[pair[end]].ravel() for pair in NEIGHBOURS]) for end in (0, 1))
    first, second = np.concatenate([first, second]), np.concatenate([second, first])
    columns = unary.shape[1]
    distance = np.hypot(first // columns - second // columns, first % columns - second % columns)
    edge_weights = np.rint((pairwise.ravel()[first] + pairwise.ravel()[second]) / 2 / distance * RESOLUTION)
    terminal_weights = np.rint(unary.ravel() * RESOLUTION)

    # A pixel whose unary term exceeds all its edge weights is fixed, and folded into its neighbours' terms.
    mask = terminal_weights > 0
    is_undecided = np.abs(terminal_weights) <= np.bincount(first, edge_weights, unary.size)
    terminal_weights += np.bincount(
        first, edge_weights * np.sign(terminal_weights[second]) * ~is_undecided[second], unary.size
    )
    terminal_weights, kept, node = (
        terminal_weights[is_undecided],
        is_undecided[first] & is_undecided[second],
        is_undecided.cumsum() - 1,
    )

    nodes, source, sink = np.arange(len(terminal_weights)), len(terminal_weights), len(terminal_weights) + 1
    tails = np.concatenate([node[first[kept]], np.where(terminal_weights > 0, source, nodes)])
    heads = np.concatenate([node[second[kept]], np.where(terminal_weights > 0, nodes, sink)])
    capacities = np.concatenate([edge_weights[kept], np.abs(terminal_weights)]).astype(np.int32)
    graph = csr_array((capacities, (tails, heads)), shape=(sink + 1, sink + 1))
    residual = graph - maximum_flow(graph, source, sink).flow
    mask[is_undecided] = np.isin(nodes, breadth_first_order(residual > 0, source, return_predecessors=False))
    return mask.reshape(unary.shape)
