"""The step interface, and what a step is given from above."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from keras_ovary.data.fingerprint import compute_fingerprint
from keras_ovary.data.sample import OK, Arrays, Sample, SampleResult
from keras_ovary.pipeline.combine import qualify_name
from keras_ovary.pipeline.estimators import LinearModel
from keras_ovary.pipeline.registry import register

NetworkExecutor = Callable[[str, np.ndarray], Arrays]
"""Runs the named network on a float32 batch (images, rows, columns, 3) and returns its outputs."""
Cache = Callable[[str, Callable[[], Arrays]], Arrays]
"""Returns what the function would. A run stores that under the key, for other epochs and folds."""
OPTIONAL_FIELDS = frozenset({"parts", "heat"})


@dataclass(frozen=True)
class Runtime:
    """What executes a step's networks and caches its work.

    Attributes
    ----------
    run_network : callable
        ``run_network(name, images)`` maps float32 (N, size, size, 3), valued 0 to 255, to a dict of arrays.
    cache : callable
        ``cache(key, compute)`` returns ``compute()``, a dict of arrays, which a run computes only once for each key.
    optional_fields : frozenset of str
        Which of the sample's fields "parts" and "heat" the caller reads. Steps skip the others.

    Examples
    --------
    >>> runtime = ko.Runtime(run_network=lambda name, images: {})
    >>> runtime.cache("ones", lambda: {"values": np.ones(2)})
    {'values': array([1., 1.])}
    """

    run_network: NetworkExecutor
    cache: Cache = lambda key, compute: compute()
    optional_fields: frozenset[str] = frozenset()


@dataclass
class Case:
    """One case between the averaging of its scans and its decision.

    Attributes
    ----------
    results : sequence of SampleResult
        One for each scan, with its table ``row``, ``status`` and each classifier's ``logits``.
    probabilities : ndarray of shape (classes,)
        Calibrated, and in the order of the model's classes. A step may replace them.

    Examples
    --------
    >>> ko.Case(results=(), probabilities=np.array([0.2, 0.8])).probabilities.argmax()
    np.int64(1)
    """

    results: Sequence[SampleResult]
    probabilities: np.ndarray


class Step:
    """Fitted values, and how they transform a scan or a case.

    Subclass it as a frozen dataclass, decorate that with `register`, and override one of the two methods. Several
    threads may call a step at once.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @ko.register("example.dark_pixels")
    ... @dataclass(frozen=True)
    ... class DarkPixels(ko.Step):
    ...     threshold: float
    ...     def transform_sample(self, sample, runtime):
    ...         sample.set_mask(sample.frames.mean(axis=-1) < self.threshold)
    >>> DarkPixels(40.0).network_names
    ()
    """

    @property
    def draws_heat_map(self) -> bool:
        """It fills ``sample.heat`` where ``runtime.optional_fields`` holds "heat"."""
        return False

    @property
    def has_contributions(self) -> bool:
        """It is a linear model, so each feature's contribution to a prediction can be listed."""
        return bool(self.linear_models)

    @property
    def linear_models(self) -> tuple[LinearModel, ...]:
        """What is written out as coefficients. The step computes the first, from `compute_terms`."""
        return ()

    def compute_terms(self, source: Sample | Case) -> np.ndarray:
        """The clipped values of that model's terms: for a transformed sample, or for a case before a case step."""
        return np.empty(0)

    @property
    def is_guard(self) -> bool:
        """It only declines unfamiliar scans and runs no network, so the checks of an export skip it."""
        return False

    @property
    def sequence_names(self) -> tuple[str, ...]:
        """The MRI sequences that it is restricted to; empty if it reads any scan."""
        return ()

    @property
    def network_names(self) -> tuple[str, ...]:
        """The networks that it passes to ``runtime.run_network``. Only those are stored."""
        return ()

    def transform_sample(self, sample: Sample, runtime: Runtime) -> None:
        """Read and assign fields of `sample`. It is called only while ``sample.status`` is "ok"."""

    def transform_case(self, case: Case) -> None:
        """Replace ``case.probabilities``. It is called only for a case that has them."""


def apply_steps(steps: Iterable[Step], sample: Sample, runtime: Runtime) -> Sample:
    for step in steps:
        if sample.status == OK:
            frames, cache_key = sample.frames, sample.cache_key
            step.transform_sample(sample, runtime)
            # Otherwise later steps would get cached results of another fold's pixels.
            if sample.frames is not frames and sample.cache_key == cache_key:
                sample.cache_key += f"|{compute_fingerprint(step)}"
    return sample


@register("sequence_step")
@dataclass(frozen=True)
class SequenceStep(Step):
    """A step that was fitted for one MRI sequence."""

    sequence: str
    step: Step

    @property
    def draws_heat_map(self) -> bool:
        return self.step.draws_heat_map

    @property
    def linear_models(self) -> tuple[LinearModel, ...]:
        return tuple(replace(model, name=qualify_name(model.name, self.sequence)) for model in self.step.linear_models)

    def compute_terms(self, source: Sample | Case) -> np.ndarray:
        return self.step.compute_terms(source)

    @property
    def is_guard(self) -> bool:
        return self.step.is_guard

    @property
    def sequence_names(self) -> tuple[str, ...]:
        return (self.sequence,)

    @property
    def network_names(self) -> tuple[str, ...]:
        return self.step.network_names

    def transform_sample(self, sample: Sample, runtime: Runtime) -> None:
        if sample.row.sequence == self.sequence:
            self.step.transform_sample(sample, runtime)


@dataclass(frozen=True)
class NetworkStep(Step):
    network: str

    @property
    def network_names(self) -> tuple[str, ...]:
        return (self.network,)
