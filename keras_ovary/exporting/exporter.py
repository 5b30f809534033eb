"""Writing an export's networks in their selected forms, and verifying them."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from keras_ovary.data.cache import DiskCache
from keras_ovary.data.tables.rows import Cohort
from keras_ovary.errors import Refusal, raise_if_errors
from keras_ovary.exporting.agreement import (
    FLOAT32_LIMITS,
    QUANTIZED_LIMITS,
    Agreement,
    Limits,
    count_affected_patients,
    measure_agreement,
    measure_synthetic_change,
)
from keras_ovary.exporting.quantizing import Form
from keras_ovary.exporting.report import NetworkReport
from keras_ovary.exporting.selection import (
    CANDIDATE_FORMS,
    FLOAT,
    MIN_PATIENTS,
    FormsByNetwork,
    FormSelector,
    measure_cpu_milliseconds,
)
from keras_ovary.exporting.trial import TrialResult, run_trial
from keras_ovary.inference.litert import LiteExecutor
from keras_ovary.inference.training_record import load_training_record
from keras_ovary.networks.conversion import convert_network
from keras_ovary.networks.executors import create_executor, create_keras_executor
from keras_ovary.pipeline.step import NetworkExecutor
from keras_ovary.pipeline.storage import NETWORKS, StoredModel, get_network_path, load_pipeline, save_pipeline
from keras_ovary.progress import log_message


@dataclass(frozen=True)
class VerifiedExport:
    exported: StoredModel
    networks: dict[str, NetworkReport]
    results: list[TrialResult]
    agreement: Agreement
    limits: Limits

    @property
    def milliseconds(self) -> float:
        return 1000 * float(np.median([result.seconds for result in self.results]))


class Exporter:
    def __init__(
        self, stored: StoredModel, verification_cohort: Cohort, output_directory: Path, scratch_directory: Path
    ) -> None:
        self.notes: list[str] = []
        self._stored, self._pipeline, self._verification_cohort = stored, stored.pipeline, verification_cohort
        self._output_directory, self._scratch_directory = output_directory, scratch_directory
        self._cache = DiskCache(scratch_directory / "cache")
        self._training_record = load_training_record(stored)
        self._original = create_keras_executor(stored)
        self._reference = run_trial(
            self._pipeline, self._original, verification_cohort, self._cache, "Running the original"
        )
        (output_directory / NETWORKS).mkdir(parents=True)

    def export_saved_model(self) -> VerifiedExport:
        for name, model in self._original.models.items():
            convert_network(model, "savedmodel", get_network_path(self._output_directory, name, "savedmodel"))
        exported = save_pipeline(self._pipeline, self._output_directory, "savedmodel", self._training_record)
        executor = create_executor(exported)
        self._check_conversion(executor)
        reports = {
            name: NetworkReport(
                *FLOAT,
                count_bytes(exported.get_network_path(name)),
                measure_cpu_milliseconds(partial(executor, name), config["size"]),
            )
            for name, config in self._pipeline.networks.items()
        }
        return self._require_agreement(self._verify_export(executor, reports))

    def export_tflite(self, quantize: str, selection_cohort: Cohort) -> VerifiedExport:
        """If a limit is exceeded, every network takes its next more precise form, and the export is verified again."""
        float_paths = {name: self._get_float_path(name) for name in self._pipeline.networks}
        self._check_conversion(LiteExecutor(float_paths))
        selector = FormSelector(self._pipeline, float_paths, selection_cohort, self._cache)
        selection = selector.select_forms(
            {name: self._list_candidates(name, quantize, selector) for name in float_paths}
        )
        while True:
            verified = self._write_forms(selection, selector)
            violations = verified.limits.find_violations(verified.agreement)
            if not violations or all(len(forms) == 1 for forms in selection.values()):
                return self._require_agreement(verified)
            description = ", ".join(f"{name} in {forms[0]}" for name, forms in selection.items())
            self.notes.append(f"With {description}, the export {violations[0]}, so more precise forms were used.")
            log_message(self.notes[-1])
            selection = {name: forms[1:] or forms for name, forms in selection.items()}

    def _list_candidates(self, name: str, quantize: str, selector: FormSelector) -> list[Form]:
        """A network leaves float32 only where the scans can show what that changes."""
        selection_count = selector.count_patients(name)
        verification_count = count_affected_patients(self._reference, name)
        if quantize == "auto" and min(selection_count, verification_count) < MIN_PATIENTS:
            self.notes.append(f"{name} stays float32: it affects fewer than {MIN_PATIENTS} patients' results.")
            return [FLOAT]
        if quantize != "none" and (not verification_count or (quantize == "int8" and not selection_count)):
            raise Refusal(
                f"The network {name} cannot be verified in {quantize}: too few of the scans reach it and get a "
                "probability. Give --data with scans of more patients in which the model finds a lesion, of every "
                "sequence that it reads, or use --quantize auto."
            )
        return CANDIDATE_FORMS[quantize]

    def _get_float_path(self, name: str) -> Path:
        path = self._scratch_directory / f"{name}.tflite"
        if self._stored.has_network(name, "tflite"):
            shutil.copyfile(self._stored.get_network_path(name, "tflite"), path)
        else:
            convert_network(self._original.models[name], "tflite", path)
        return path

    def _check_conversion(self, converted: NetworkExecutor) -> None:
        """Conversion is checked for every network, even one that no scan reaches."""
        raise_if_errors(
            f"Converting {name} of {self._stored.directory} changes a probability by {change:.2g}, above the limit of "
            f"{FLOAT32_LIMITS.largest_change:g}, so nothing was written. Delete the model's .tflite files and retry."
            for name, config in self._pipeline.networks.items()
            if not (change := measure_synthetic_change(name, config["size"], self._original, converted))
            <= FLOAT32_LIMITS.largest_change
        )

    def _write_forms(self, selection: FormsByNetwork, selector: FormSelector) -> VerifiedExport:
        reports = {}
        for name, (form, *_) in selection.items():
            path = shutil.copyfile(
                selector.get_path(name, form), get_network_path(self._output_directory, name, "tflite")
            )
            reports[name] = NetworkReport(*form, count_bytes(path), selector.measure_milliseconds(name, form))
        exported = save_pipeline(self._pipeline, self._output_directory, "tflite", self._training_record)
        return self._verify_export(create_executor(exported), reports)

    def _verify_export(self, executor: NetworkExecutor, reports: dict[str, NetworkReport]) -> VerifiedExport:
        exported = load_pipeline(self._output_directory)
        results = run_trial(exported.pipeline, executor, self._verification_cohort, self._cache, "Verifying the export")
        is_exact = all(report.precision == FLOAT.precision for report in reports.values())
        agreement = measure_agreement(self._pipeline, self._reference, results, is_exact)
        return VerifiedExport(exported, reports, results, agreement, FLOAT32_LIMITS if is_exact else QUANTIZED_LIMITS)

    def _require_agreement(self, verified: VerifiedExport) -> VerifiedExport:
        if violations := verified.limits.find_violations(verified.agreement):
            advice = " Use --quantize auto, which keeps more precision." if verified.limits == QUANTIZED_LIMITS else ""
            raise Refusal(
                f"The export of {self._stored.directory} {' and '.join(violations)}, so nothing was written.{advice}"
            )
        if not verified.agreement.compared:
            self.notes.append("No scan got a probability, so the networks were compared on a random input instead.")
        return verified


def count_bytes(path: Path) -> int:
    return sum(entry.stat().st_size for entry in (path, *path.rglob("*")) if entry.is_file())
