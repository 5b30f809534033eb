"""Whether the fusion of clinical columns needs out-of-fold image scores for every training case. Simulated."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import log_loss, roc_auc_score

from keras_ovary.pipeline.combine import softmax
from keras_ovary.training.fusion import fit_clinical_model, fit_fusion_weights

PREVALENCE, IMAGE_SEPARATION, SEEDS = 0.38, 1.5, 40
# For each column: its separation of the classes in standard deviations, and its correlation with the image score.
Columns = Sequence[tuple[float, float]]
SCENARIOS: dict[str, Columns] = {
    "noise": [(0, 0)],
    "five noise columns": [(0, 0)] * 5,
    "independent marker": [(1.2, 0)],
    "reader of the same image": [(2.0, 0.6)],
    "redundant column": [(1.2, 0.8)],
    "all four kinds": [(0, 0), (1.2, 0), (2.0, 0.6), (1.2, 0.8)],
}


def draw_cases(count: int, columns: Columns, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    labels = rng.permutation(np.arange(count) < PREVALENCE * count).astype(int)
    shared = rng.normal(size=count)
    terms = [shift * labels + r * shared + np.sqrt(1 - r**2) * rng.normal(size=count) for shift, r in columns]
    log_odds = IMAGE_SEPARATION * (shared + IMAGE_SEPARATION * (labels - 0.5)) + np.log(PREVALENCE / (1 - PREVALENCE))
    return np.column_stack([np.zeros(count), log_odds]), np.column_stack(terms), labels


def score_fusions(count: int, columns: Columns, seed: int) -> list[list[float]]:
    """AUC and log loss of the image model, and of the fusion on a fifth of the cases and on all."""
    rng, prior = np.random.default_rng(seed), np.log([1 - PREVALENCE, PREVALENCE])
    image, terms, labels = draw_cases(count, columns, rng)
    test_image, test_terms, test_labels = draw_cases(4000, columns, rng)
    model, clinical = fit_clinical_model(terms, labels, 2, range(len(columns)), np.arange(count) % 6)
    weights = [fit_fusion_weights(image[:size], clinical[:size], prior, labels[:size]) for size in (count // 5, count)]
    fused = [prior + a * (test_image - prior) + b * (model(test_terms) - prior) for a, b in [(1, 0), *weights]]
    return [[metric(test_labels, softmax(logits)[:, 1]) for logits in fused] for metric in (roc_auc_score, log_loss)]


if __name__ == "__main__":
    print("training cases, columns: AUC and log loss of image / fused on a fifth / fused on all")
    for count in (60, 200):
        for name, columns in SCENARIOS.items():
            auc, loss = np.mean([score_fusions(count, columns, seed) for seed in range(SEEDS)], axis=0).round(3)
            print(f"{count}, {name}: {auc} {loss}")
