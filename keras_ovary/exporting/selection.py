"""Selecting, for each network, the fastest form that keeps the pipeline's results."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from keras_ovary.data.sample import Arrays
from keras_ovary.data.tables.rows import Cohort
from keras_ovary.exporting.agreement import SELECTION_LIMITS, count_affected_patients, measure_agreement
from keras_ovary.exporting.quantizing import Form, Quantizer
from keras_ovary.exporting.trial import TrialResult, run_trial
from keras_ovary.inference.litert import LiteExecutor, open_runner
from keras_ovary.pipeline.pipeline import Pipeline
from keras_ovary.pipeline.step import Cache
from keras_ovary.progress import log_message

FLOAT = Form("float32")
_INT8, _DYNAMIC = ([Form(precision, fraction) for fraction in (0.0, 0.2, 0.5)] for precision in ("int8", "dynamic"))
# Each is ordered from the lowest precision to the highest.
CANDIDATE_FORMS = {
    "auto": [_INT8[0], *_DYNAMIC, Form("float16"), FLOAT],
    "none": [FLOAT],
    "float16": [Form("float16")],
    "dynamic": [_DYNAMIC[0], _DYNAMIC[1], Form("int8 weights", 0.2), _DYNAMIC[2]],
    "int8": _INT8,
}
MIN_PATIENTS = 5
"""In the selection set and in the verification set, before `auto` uses any form but float32."""
CALIBRATION_IMAGES = 48
TIMED_CALLS = 5
# A form must take less than this fraction of the time of any more precise one.
MAX_TIME_RATIO = 0.95

FormsByNetwork = dict[str, list[Form]]
"""For each network, its form, followed by more precise fallbacks."""


def measure_cpu_milliseconds(run: Callable[[np.ndarray], Arrays], size: int) -> float:
    """The minimum CPU time for one image, over `TIMED_CALLS` calls."""
    image, seconds = np.random.default_rng(0).uniform(0, 255, (1, size, size, 3)).astype(np.float32), []
    for _ in range(TIMED_CALLS):
        start_time = time.process_time()
        run(image)
        seconds.append(time.process_time() - start_time)
    return 1000 * min(seconds)


class FormSelector:
    def __init__(self, pipeline: Pipeline, float_paths: Mapping[str, Path], cohort: Cohort, cache: Cache) -> None:
        """`float_paths` are the float32 files. Other forms are written beside them."""
        self._pipeline, self._float_paths, self._cohort, self._cache = pipeline, float_paths, cohort, cache
        self._images: dict[str, list[np.ndarray]] = defaultdict(list)
        self._quantizers: dict[str, Quantizer] = {}
        self._timings: dict[Path, float] = {}
        self._reference = self._run_trial(float_paths, "Recording the networks' inputs", record=True)

    def select_forms(self, candidates: FormsByNetwork) -> FormsByNetwork:
        """The slowest network goes first, since it gains most from the change that the limits allow."""
        selected_paths, selection = dict(self._float_paths), dict(candidates)
        for name in sorted(candidates, key=lambda name: -self.measure_milliseconds(name, FLOAT)):
            forms = candidates[name] if self.count_patients(name) else candidates[name][-1:]
            if FLOAT in forms:
                forms = self._drop_slower_forms(name, forms)
            while forms[1:] and not self._is_within_limits(
                selected_paths | {name: self.get_path(name, forms[0])}, name, forms[0]
            ):
                forms = forms[1:]
            selection[name], selected_paths[name] = forms, self.get_path(name, forms[0])
        return selection

    def count_patients(self, name: str) -> int:
        return count_affected_patients(self._reference, name)

    def get_path(self, name: str, form: Form) -> Path:
        """Written on first use."""
        float_path = self._float_paths[name]
        path = (
            float_path if form == FLOAT else float_path.with_suffix(f".{form.precision}-{form.float_fraction}.tflite")
        )
        if not path.exists():
            if name not in self._quantizers:
                self._quantizers[name] = Quantizer(float_path.read_bytes(), self._images[name])
            path.write_bytes(self._quantizers[name](form))
        return path

    def measure_milliseconds(self, name: str, form: Form) -> float:
        if (path := self.get_path(name, form)) not in self._timings:
            runner, size = open_runner(path, threads=1), self._pipeline.networks[name]["size"]
            self._timings[path] = measure_cpu_milliseconds(lambda image: runner(image=image), size)
        return self._timings[path]

    def _drop_slower_forms(self, name: str, forms: list[Form]) -> list[Form]:
        """Drop integer forms that are no faster than a more precise one. float16 is kept for its size."""
        faster_forms, best_milliseconds = [], self.measure_milliseconds(name, FLOAT)
        for form in reversed(forms):
            if form.precision.startswith("float"):
                faster_forms.append(form)
            elif self.measure_milliseconds(name, form) < MAX_TIME_RATIO * best_milliseconds:
                faster_forms.append(form)
                best_milliseconds = self.measure_milliseconds(name, form)
        return faster_forms[::-1]

    def _is_within_limits(self, paths: Mapping[str, Path], name: str, form: Form) -> bool:
        title = f"{name} in {form}"
        violations = SELECTION_LIMITS.find_violations(
            measure_agreement(self._pipeline, self._reference, self._run_trial(paths, f"Trying {title}"))
        )
        log_message(f"  {title} {violations[0] if violations else 'keeps the results'}.")
        return not violations

    def _run_trial(self, paths: Mapping[str, Path], title: str, record: bool = False) -> list[TrialResult]:
        """Outputs are cached, so a trial runs only the network that changed and those that it feeds."""
        executor, rng = LiteExecutor(paths), np.random.default_rng(0)

        def run_network(name: str, images: np.ndarray) -> Arrays:
            if record:
                image_count = -(-CALIBRATION_IMAGES // len(self._cohort.rows))
                self._images[name].extend(images[rng.permutation(len(images))[:image_count]])
            key = f"{paths[name]}|{hashlib.sha256(images.tobytes()).hexdigest()}"
            return self._cache(key, partial(executor, name, images))

        return run_trial(self._pipeline, run_network, self._cohort, self._cache, title)
