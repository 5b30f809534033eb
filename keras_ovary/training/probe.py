"""Ridge regression of the classes on a network's pooled features, linear or with a Gaussian kernel."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax
from scipy.stats import sem
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold

from keras_ovary.pipeline.estimators import Linear, RadialBasis, Scaler
from keras_ovary.stats.calibration import fit_temperature

# Both run from simple to flexible. A kernel's gamma times the number of features; 0 is linear.
GAMMA_FACTORS = (0.0, 0.5)
PENALTIES = (3.0, 1.0, 0.3, 0.1, 0.03)
FOLDS = 8
# Past this many scans a sample of them spans the kernel, so that time and memory grow only linearly.
MAX_CENTRES = 2000
# Ridge scores differ by at most about 1, and this is about what makes logits of them.
GAIN = 5.0


class ProbeSettings(NamedTuple):
    gamma_factor: float = 0.0
    penalty: float = 1.0


def select_probe_settings(
    features: np.ndarray, labels: np.ndarray, class_count: int, groups: np.ndarray, seed: int
) -> ProbeSettings:
    """The simplest whose calibrated log loss, cross-validated by patient, is within a standard error of the best.

    Simple probes carry over to other scanners better. Where patients are too few to tell, it is the default.
    """
    if len(set(groups)) < 2 * FOLDS:
        return ProbeSettings()
    scaled, targets, losses = Scaler.fit(features)(features), np.eye(class_count)[labels], {}
    patients = np.unique(groups, return_inverse=True)[1]
    splits = list(GroupKFold(FOLDS, shuffle=True, random_state=seed).split(features, groups=groups))
    for gamma_factor in GAMMA_FACTORS:
        mapped = (
            _fit_kernel(scaled, gamma_factor, seed).transform(scaled)
            if gamma_factor
            else scaled / np.sqrt(scaled.shape[1])
        )
        scores = np.zeros((len(labels), len(PENALTIES), class_count))
        for train, test in splits:
            # One penalty for each copy of the targets, so that they share one Gram matrix.
            ridge = Ridge(np.repeat(PENALTIES, class_count), solver="svd").fit(
                mapped[train], np.tile(targets[train], len(PENALTIES))
            )
            scores[test] = GAIN * ridge.predict(mapped[test]).reshape(len(test), -1, class_count)
        for penalty, logits in zip(PENALTIES, scores.swapaxes(0, 1), strict=True):
            log_probabilities = log_softmax(logits / fit_temperature(logits, labels), axis=1)
            losses[ProbeSettings(gamma_factor, penalty)] = np.bincount(
                patients, -(log_probabilities * targets).sum(axis=1)
            )
    best = min(losses.values(), key=lambda loss: loss.sum())
    return next(settings for settings, loss in losses.items() if np.mean(loss - best) <= sem(loss - best))


def fit_probe(
    features: np.ndarray, labels: np.ndarray, class_count: int, settings: ProbeSettings, seed: int
) -> tuple[Scaler, Linear | RadialBasis]:
    scaler, targets = Scaler.fit(features), GAIN * np.eye(class_count)[labels]
    scaled = scaler(features)
    if not settings.gamma_factor:
        ridge = Ridge(settings.penalty * scaled.shape[1]).fit(scaled, targets)
        return scaler, Linear(ridge.coef_.T, ridge.intercept_)
    kernel = _fit_kernel(scaled, settings.gamma_factor, seed)
    ridge = Ridge(settings.penalty).fit(kernel.transform(scaled), targets)
    linear = Linear(kernel.normalization_.T @ ridge.coef_.T, ridge.intercept_)
    return scaler, RadialBasis(kernel.components_.astype(np.float32), kernel.gamma, linear)


def _fit_kernel(scaled: np.ndarray, gamma_factor: float, seed: int) -> Nystroem:
    centre_count = min(len(scaled), MAX_CENTRES)
    return Nystroem(gamma=gamma_factor / scaled.shape[1], n_components=centre_count, random_state=seed).fit(scaled)
