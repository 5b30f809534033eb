"""Combining the image model with clinical columns."""

from dataclasses import dataclass

import numpy as np

from keras_ovary.pipeline.clinical import ClinicalFusion, ClinicalTerms, compute_image_logits
from keras_ovary.reporting.cells import format_list
from keras_ovary.study.job import Job
from keras_ovary.study.part import Part
from keras_ovary.study.splits import assign_groups
from keras_ovary.training.fusion import fit_clinical_model, fit_fusion_weights

CLINICAL_FOLD_COUNT = 6
ENCODING_METHOD = (
    "Within each training set, continuous variables were winsorised at the 1st and 99th percentiles, log-transformed "
    "where skewed and, from 100 values on, modelled by a restricted cubic spline with three knots; grades entered by "
    "rank. Categories of fewer than three patients were pooled. A value beyond a detection limit counted as that "
    "limit. Missing values were imputed by the mean, with an indicator of missingness from five such cases on."
)


@dataclass(frozen=True)
class FuseClinical(Part):
    """What `run --clinical` adds as the last part of `Study.combine`.

    The clinical model needs no image score, so it learns from every training case. Only two weights are left to fit
    on held-out image scores, and inner validation suffices for those: see benchmarks/clinical_fusion.py.
    """

    inputs = outputs = ("probabilities",)
    needs_cross_fits = False

    columns: tuple[str, ...]

    @property
    def clinical_columns(self) -> tuple[str, ...]:
        return self.columns

    def fit_fold(self, job: Job) -> ClinicalFusion:
        indices = {job.source.rows[index].case: index for index in job.train + job.validation}
        terms = ClinicalTerms(tuple(job.fit_encodings(self.columns, indices.values()).values()))
        values = terms.encode_cases([[job.source.rows[index].cells] for index in indices.values()])
        labels, groups = np.array([(job.get_label(index), job.get_group(index)) for index in indices.values()]).T
        folds = np.array(assign_groups(groups.tolist(), labels.tolist(), [1] * CLINICAL_FOLD_COUNT, job.derive_seed()))
        class_count = len(job.classes)
        model, held_out_logits = fit_clinical_model(values, labels, class_count, _group_terms(terms), folds)
        prior_logits = np.log(np.bincount(labels, minlength=class_count).clip(0.5) / len(labels))
        positions = {case: position for position, case in enumerate(indices)}
        scored = [positions[case.results[0].row.case] for case in job.out_of_fold_cases]
        image_logits = np.reshape(list(map(compute_image_logits, job.out_of_fold_cases)), (-1, class_count))
        weights = fit_fusion_weights(image_logits, held_out_logits[scored], prior_logits, labels[scored])
        figures = {"image weight": round(weights[0], 3), "clinical weight": round(weights[1], 3)}
        job.add_record("Fusion with the clinical model", cases=len(scored), **figures)
        return ClinicalFusion(
            classes=job.classes,
            terms=terms,
            term_means=values.mean(axis=0),
            clinical_model=model,
            prior_logits=prior_logits,
            image_weight=weights[0],
            clinical_weight=weights[1],
        )

    def describe_method(self) -> str:
        return (
            f"A clinical model was fitted on {format_list(self.columns)} by ridge logistic regression, with each "
            "variable's penalty chosen by marginal likelihood. The combined model added the image model's and the "
            "clinical model's log odds, relative to the prevalence, with weights that were fitted on out-of-fold "
            "scores of training patients and shrunk towards 1."
        )


def _group_terms(terms: ClinicalTerms) -> list[int]:
    """A column's categories share a penalty. Its spline term and its indicator of missingness each have their own."""
    groups = []
    for number, encoding in enumerate(terms.encodings):
        extra_count = bool(encoding.knots) + encoding.indicates_missing
        offsets = [0] * (len(encoding.term_names) - extra_count) + [1, 2][:extra_count]
        groups += [3 * number + offset for offset in offsets]
    return groups
