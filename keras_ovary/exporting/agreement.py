"""The agreement of an export with its original model, and the limits on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from keras_ovary.data.sample import OK, SampleResult
from keras_ovary.exporting.scans import count_patients
from keras_ovary.exporting.trial import TrialResult
from keras_ovary.pipeline.combine import softmax
from keras_ovary.pipeline.pipeline import Pipeline
from keras_ovary.pipeline.step import Case, NetworkExecutor

# Where two regions are equally like a lesion, any rounding may swap them. Below this Dice, that is what happened.
MIN_SAME_REGION_DICE = 0.5


@dataclass(frozen=True)
class Agreement:
    scans: int
    cases: int
    compared: int
    """The scans that got probabilities from both."""
    largest_change: float
    """In any class's calibrated probability for a scan."""
    mean_change: float
    changed_decisions: int
    """Cases with another decision or status."""
    outline_change: float | None
    """1 - Dice between the two outlines, as a mean over the scans where either has one."""
    dice_change: float | None
    """In the mean Dice against the expert's outlines; negative where the export is worse."""
    jumps: tuple[float, ...] = ()
    """The change in probability of each scan whose outline moved to another region. The other fields omit these."""


@dataclass(frozen=True)
class Limits:
    largest_change: float
    mean_change: float
    outline_change: float
    dice_change: float
    changed_decisions: float = 0.02
    """A fraction of the cases. One is always allowed, since a case may lie exactly on a threshold."""

    def get_max_count(self, total: int) -> int:
        return max(int(self.changed_decisions * total), 1)

    def find_violations(self, agreement: Agreement) -> list[str]:
        checks = {
            "a probability": (agreement.largest_change, self.largest_change),
            "the mean probability": (agreement.mean_change, self.mean_change),
            "the outlines (1 - Dice)": (agreement.outline_change or 0, self.outline_change),
            "Dice against the expert": (abs(agreement.dice_change or 0), self.dice_change),
        }
        violations = [
            f"changes {quantity} by {value:.2g} (limit {limit:g})"
            for quantity, (value, limit) in checks.items()
            if not value <= limit
        ]
        if agreement.changed_decisions > (max_count := self.get_max_count(agreement.cases)):
            violations.append(
                f"changes {agreement.changed_decisions} of {agreement.cases} decisions (limit {max_count})"
            )
        if len(agreement.jumps) > (max_count := self.get_max_count(agreement.scans)):
            violations.append(
                f"moves {len(agreement.jumps)} of {agreement.scans} outlines to another region (limit {max_count})"
            )
        return violations


FLOAT32_LIMITS = Limits(largest_change=0.001, mean_change=0.001, outline_change=0.001, dice_change=0.001)
QUANTIZED_LIMITS = Limits(largest_change=0.05, mean_change=0.01, outline_change=0.02, dice_change=0.01)
# A form that only just passes on some patients would often fail on others.
SELECTION_LIMITS = Limits(largest_change=0.03, mean_change=0.006, outline_change=0.012, dice_change=0.006)


def measure_agreement(
    pipeline: Pipeline,
    reference_results: Sequence[TrialResult],
    exported_results: Sequence[TrialResult],
    exact: bool = False,
) -> Agreement:
    """With `exact`, probabilities are compared only under equal outlines.

    Even in float32 a pixel with probability 0.5 may round either way, and texture features amplify that.
    """
    changes, outline_changes, dice_changes, jumps = [], [], [], []
    for reference, exported in zip(reference_results, exported_results, strict=True):
        expected, actual = (_predict_scan(pipeline, result.sample_result) for result in (reference, exported))
        change = None if expected is None or actual is None else float(np.abs(expected - actual).max())
        if reference.mask is not None and exported.mask is not None:
            if (
                change is not None
                and reference.mask.any()
                and _compute_dice(reference.mask, exported.mask) < MIN_SAME_REGION_DICE
            ):
                jumps.append(change)
                continue
            if reference.mask.any() or exported.mask.any():
                outline_changes.append(1 - _compute_dice(reference.mask, exported.mask))
            if reference.expert_mask is not None and reference.expert_mask.any():
                dice_changes.append(
                    _compute_dice(exported.mask, reference.expert_mask)
                    - _compute_dice(reference.mask, reference.expert_mask)
                )
            if exact and not np.array_equal(reference.mask, exported.mask):
                continue
        if change is not None:
            changes.append(change)
    reference_cases, exported_cases = (
        pipeline.predict_cases(result.sample_result for result in results)
        for results in (reference_results, exported_results)
    )
    return Agreement(
        scans=len(reference_results),
        cases=len(reference_cases),
        compared=len(changes),
        largest_change=float(np.max(changes, initial=0)),
        mean_change=float(np.mean(changes)) if changes else 0.0,
        changed_decisions=sum(
            (reference["decision"], reference["status"]) != (exported["decision"], exported["status"])
            for reference, exported in zip(reference_cases, exported_cases, strict=True)
        ),
        outline_change=float(np.mean(outline_changes)) if outline_changes else None,
        dice_change=float(np.mean(dice_changes)) if dice_changes else None,
        jumps=tuple(jumps),
    )


def count_affected_patients(results: Sequence[TrialResult], network: str) -> int:
    """The number of patients whose probabilities depend on `network`. With 0, agreement does not verify it."""
    affected = [result.sample_result for result in results if network in result.networks]
    return count_patients([sample_result.row for sample_result in affected if sample_result.status == OK])


def measure_synthetic_change(name: str, size: int, original: NetworkExecutor, exported: NetworkExecutor) -> float:
    """The largest change in a class's or a pixel's probability on a random input, which needs no scan."""
    noise = np.random.default_rng(0).uniform(0, 255, (12, 12, 3)).astype(np.float32)
    expected, actual = (executor(name, cv2.resize(noise, (size, size))[None]) for executor in (original, exported))
    activations = {"logits": softmax, "mask": lambda logits: np.tanh(logits / 2) / 2}
    return float(
        np.max(
            [
                np.abs(activate(expected[key]) - activate(actual[key])).max()
                for key, activate in activations.items()
                if key in expected
            ]
        )
    )


def _predict_scan(pipeline: Pipeline, result: SampleResult) -> np.ndarray | None:
    """After the case steps, which may amplify a change in the image model's probability."""
    if (probabilities := pipeline.combiner.combine_frames(result)) is None:
        return None
    case = Case([result], probabilities)
    for step in pipeline.case_steps:
        step.transform_case(case)
    return case.probabilities


def _compute_dice(first: np.ndarray, second: np.ndarray) -> float:
    """Of two packed masks, not both empty."""
    overlap, *areas = (int(np.bitwise_count(bits).sum()) for bits in (first & second, first, second))
    return 2 * overlap / sum(areas)
