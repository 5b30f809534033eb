"""Correcting a model's logits by penalised maximum likelihood, with the stored model as the prior mean."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from keras_ovary.adaptation.site import SiteCase, SiteScan
from keras_ovary.data.sample import SampleResult
from keras_ovary.pipeline.combine import Calibration, Combiner, qualify_name, softmax
from keras_ovary.pipeline.estimators import Linear
from keras_ovary.pipeline.pipeline import Pipeline
from keras_ovary.stats.calibration import LOG_TEMPERATURE_SPREAD

# Standard deviations of the Gaussian priors, in logits: of each class's offset, and of a head's residual on a scan.
OFFSET_SPREAD, RESIDUAL_SPREAD = 0.7, 1.5
MAX_ITERATIONS = 100


@dataclass(frozen=True)
class Correction:
    """New calibrations and residual heads, both by `qualify_name`."""

    combiner: Combiner
    residuals: Mapping[str, Linear] = field(default_factory=dict)

    def correct_results(self, case: SiteCase) -> list[SampleResult]:
        """The results that the heads would give with the residuals added to their weights."""
        return [self._correct_result(scan) for scan in case.scans] if self.residuals else case.results

    def _correct_result(self, scan: SiteScan) -> SampleResult:
        logits = dict(scan.result.logits)
        for name, inputs in scan.head_inputs.items():
            if residual := self.residuals.get(_get_key(self.combiner, name, scan.result)):
                logits[name] = logits[name] + residual(inputs)
        return scan.result._replace(logits=logits)


class _Term(NamedTuple):
    """One classifier's output for one scan. A case's probabilities are the weighted sum of its terms' softmax."""

    case_index: int
    key: str
    weight: float
    logits: np.ndarray
    head_input: np.ndarray | None


class _HeadInputs(NamedTuple):
    """A head's inputs in an orthonormal basis of their span, so that a fit has no more weights than scans."""

    term_indices: np.ndarray
    coordinates: np.ndarray
    basis: np.ndarray


class CorrectionFitter:
    """Fits corrections on subsets of `cases`. A case's weight does not depend on its number of scans."""

    def __init__(self, pipeline: Pipeline, cases: Sequence[SiteCase]) -> None:
        self._combiner = pipeline.combiner
        terms = [term for index, case in enumerate(cases) for term in _list_terms(pipeline.combiner, index, case)]
        self._case_indices = np.array([term.case_index for term in terms])
        self._weights = np.array([term.weight for term in terms])
        self._logits = np.array([term.logits for term in terms])
        self._targets = np.eye(len(pipeline.classes))[[cases[term.case_index].label for term in terms]]
        # A patient's n cases of one class are correlated, so together they count as sqrt(n).
        group_sizes = Counter((case.group, case.label) for case in cases)
        self._case_weights = np.array([group_sizes[case.group, case.label] ** -0.5 for case in cases])
        self._keys = {*pipeline.combiner.calibrations, *(term.key for term in terms)}
        indices_by_key = defaultdict(list)
        for index, term in enumerate(terms):
            if term.head_input is not None:
                indices_by_key[term.key].append(index)
        self._heads = {}
        for key, indices in indices_by_key.items():
            inputs = np.array([terms[index].head_input for index in indices], float)
            basis = np.linalg.qr(inputs.T)[0] if len(inputs) < inputs.shape[1] else np.eye(inputs.shape[1])
            self._heads[key] = _HeadInputs(np.array(indices), inputs @ basis, basis)

    @property
    def has_heads(self) -> bool:
        return bool(self._heads)

    def fit_correction(self, case_indices: np.ndarray, with_heads: bool) -> Correction:
        """One temperature and one offset for all classifiers and, `with_heads`, a residual for each head."""
        is_selected, class_count = np.isin(self._case_indices, case_indices), self._logits.shape[1]
        designs, scalings = {}, {}
        for key, head in self._heads.items() if with_heads else ():
            is_used = is_selected[head.term_indices]
            if is_used.sum() > 1 and (norm := np.sqrt((inputs := head.coordinates[is_used]).var(axis=0).sum())) > 1e-9:
                scalings[key] = mean, gain = inputs.mean(axis=0), RESIDUAL_SPREAD / norm
                designs[key] = (is_selected.cumsum() - 1)[head.term_indices[is_used]], (inputs - mean) * gain
        scale, offset, weights = self._maximize_posterior(is_selected, list(designs.values()))
        calibrations = {}
        for key in sorted(self._keys):
            stored = self._combiner.calibrations.get(key, Calibration())
            offsets = scale * np.broadcast_to(stored.offset, class_count) + offset
            calibrations[key] = Calibration(stored.temperature / scale, tuple(offsets.tolist()))
        residuals = {}
        for (key, (mean, gain)), values in zip(scalings.items(), weights, strict=True):
            # The combiner divides a head's logits by the temperature.
            values = values * gain * calibrations[key].temperature
            residuals[key] = Linear(self._heads[key].basis @ values, -mean @ values)
        return Correction(replace(self._combiner, calibrations=calibrations), residuals)

    def _maximize_posterior(
        self, is_selected: np.ndarray, designs: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> tuple[float, np.ndarray, list[np.ndarray]]:
        """The scale, the offset and each design's weights. Every parameter is standard normal under the prior."""
        logits, targets, weights = self._logits[is_selected], self._targets[is_selected], self._weights[is_selected]
        case_indices, cases = np.unique(self._case_indices[is_selected], return_inverse=True)
        case_weights, class_count = self._case_weights[case_indices], logits.shape[1]
        ends = np.cumsum([1, class_count, *(design.shape[1] * class_count for _, design in designs)])

        def unpack(parameters: np.ndarray) -> tuple[float, np.ndarray, list[np.ndarray]]:
            log_scale, offset, *blocks = np.split(parameters, ends[:-1])
            scale = float(np.exp(LOG_TEMPERATURE_SPREAD * log_scale[0].clip(-5, 5)))
            return scale, OFFSET_SPREAD * offset, [block.reshape(-1, class_count) for block in blocks]

        def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            scale, offset, blocks = unpack(parameters)
            corrected = scale * logits + offset
            for (rows, design), block in zip(designs, blocks, strict=True):
                corrected[rows] += design @ block
            probabilities = softmax(corrected)
            summands = weights * (probabilities * targets).sum(axis=1) + 1e-300
            likelihoods = np.bincount(cases, summands)
            errors = (summands * (case_weights / likelihoods)[cases])[:, None] * (probabilities - targets)
            gradient = np.concatenate([
                [LOG_TEMPERATURE_SPREAD * scale * (errors * logits).sum()],
                OFFSET_SPREAD * errors.sum(axis=0),
                *((design.T @ errors[rows]).ravel() for rows, design in designs),
            ])  # fmt: skip
            return float(parameters @ parameters / 2 - case_weights @ np.log(likelihoods)), gradient + parameters

        options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-6}
        return unpack(minimize(compute_loss, np.zeros(ends[-1]), jac=True, method="L-BFGS-B", options=options).x)


def _list_terms(combiner: Combiner, case_index: int, case: SiteCase) -> Iterator[_Term]:
    """As `Combiner.combine_scans` weighs them, except that a clip or volume is reduced to its peak or mean logits."""
    has_lesion = any(scan.result.has_lesion for scan in case.scans)
    scans = [
        scan
        for scan in case.scans
        if scan.result.has_lesion == has_lesion and combiner.combine_scans([scan.result]) is not None
    ]
    scan_counts = Counter(_get_key(combiner, "", scan.result) for scan in scans)
    for scan in scans:
        weight = 1 / (len(scan_counts) * scan_counts[_get_key(combiner, "", scan.result)] * len(combiner.members))
        for name in combiner.members:
            key = _get_key(combiner, name, scan.result)
            calibration = combiner.calibrations.get(key, Calibration())
            logits = scan.result.logits[name] / calibration.temperature + np.array(calibration.offset)
            frames = np.arange(len(logits))
            if combiner.peak_class is not None:
                frames = softmax(logits)[:, combiner.peak_class].argmax(axis=0, keepdims=True)
            head_input = scan.head_inputs[name][frames].mean(axis=0) if name in scan.head_inputs else None
            yield _Term(case_index, key, weight, logits[frames].mean(axis=0), head_input)


def _get_key(combiner: Combiner, name: str, result: SampleResult) -> str:
    return qualify_name(name, result.row.sequence if combiner.sequences else None)
