"""Fast AutoAugment (Lim et al. 2019): keep the policies under which a network still classifies held-out images."""

from collections.abc import Callable

import numpy as np
import optuna

from keras_ovary.imaging.policies import OPERATIONS, Operation, Policy
from keras_ovary.pipeline.combine import softmax
from keras_ovary.progress import track_progress
from keras_ovary.training.examples import Examples, derive_seed

SUB_POLICY_COUNT, OPERATION_COUNT = 5, 2
BATCH_SIZE = 32


def search_policies(
    compute_logits: Callable[[np.ndarray], np.ndarray], held_out: Examples, trials: int, keep: int, seed: int
) -> list[Policy]:
    """The `keep` policies with the lowest cross-entropy among `trials` that a Parzen estimator proposes."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(n_startup_trials=min(20, max(2, trials // 4)), seed=seed)
    search = optuna.create_study(sampler=sampler, direction="minimize")
    results = []
    for number in track_progress(range(trials), "augmentation search", trials):
        trial = search.ask()
        policy = Policy(
            tuple(
                tuple(_suggest_operation(trial, f"{sub} {n}") for n in range(OPERATION_COUNT))
                for sub in range(SUB_POLICY_COUNT)
            )
        )
        loss = 0.0
        for images, labels, weights in held_out.augment(policy).iterate_in_order(BATCH_SIZE, derive_seed(seed, number)):
            probabilities = softmax(compute_logits(images))[np.arange(len(labels)), labels]
            loss -= float(weights @ np.log(probabilities.clip(1e-12)))
        search.tell(trial, loss / len(held_out))
        results.append((loss, number, policy))
    return [policy for _, _, policy in sorted(results)[:keep]]


def _suggest_operation(trial: optuna.Trial, position: str) -> Operation:
    name = trial.suggest_categorical(f"name {position}", OPERATIONS)
    probability, level = (trial.suggest_float(f"{part} {position}", 0, 1) for part in ("probability", "level"))
    return Operation(name, probability, level)
