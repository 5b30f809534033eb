"""A linear score that puts each scan's best candidates first."""

from collections.abc import Sequence

import numpy as np

DICE_TEMPERATURE = 0.06
"""A candidate whose Dice is lower by this much gets 1/e of the target probability."""
L2_PENALTY = 3.0


def fit_ranking(features: Sequence[np.ndarray], dice_scores: Sequence[np.ndarray]) -> np.ndarray:
    """Weights whose softmax over each scan's (candidates, features) follows the candidates' Dice scores."""
    from scipy.optimize import minimize

    matrix = np.concatenate(features, dtype=float)
    deviations = matrix.std(axis=0) + 1e-6
    matrix -= matrix.mean(axis=0)
    matrix /= deviations
    counts = [len(scan) for scan in features]
    starts = np.cumsum([0, *counts[:-1]])

    def log_softmax(scores: np.ndarray) -> np.ndarray:
        scores = scores - np.repeat(np.maximum.reduceat(scores, starts), counts)
        return scores - np.repeat(np.log(np.add.reduceat(np.exp(scores), starts)), counts)

    # Each scan is weighted by the squared Dice of its best candidate.
    scan_weights = np.repeat([scan.max() ** 2 for scan in dice_scores], counts)
    targets = scan_weights * np.exp(log_softmax(np.concatenate(dice_scores, dtype=float) / DICE_TEMPERATURE))

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(matrix @ weights)
        gradient = (scan_weights * np.exp(log_probabilities) - targets) @ matrix + L2_PENALTY * weights
        return L2_PENALTY / 2 * weights @ weights - targets @ log_probabilities, gradient

    return (
        minimize(compute_loss, np.zeros(matrix.shape[1]), jac=True, method="L-BFGS-B", options={"ftol": 1e-7}).x
        / deviations
    )
