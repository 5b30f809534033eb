"""The automatic locator without a network."""

from dataclasses import dataclass

import numpy as np

from keras_ovary.data.sample import Arrays
from keras_ovary.imaging import graph_cut
from keras_ovary.parallel import count_scan_threads, map_parallel
from keras_ovary.pipeline.locate import GraphCutOutline, get_survey
from keras_ovary.progress import track_progress
from keras_ovary.study.job import Job
from keras_ovary.study.part import Part, Workload

# For each frame: it is surveyed once, and cut in every fit.
SURVEY_SECONDS, CUT_SECONDS = 0.1, 0.02


@dataclass(frozen=True)
class GraphCut(Part):
    """A fully automatic outline for breast ultrasound. With enough training masks, its weights are fitted anew.

    Examples
    --------
    >>> ko.GraphCut().required_columns
    ()
    """

    title = "graph cut"
    outputs = ("mask",)

    def fit_fold(self, job: Job) -> GraphCutOutline:
        masks = ((index, sample.expert_mask) for index, sample in job.load_samples(job.select_masked_rows(job.train)))
        frames = [
            (index, int(np.count_nonzero(mask, axis=(1, 2)).argmax()))
            for index, mask in masks
            if mask is not None and mask.any()
        ]
        if len(frames) < graph_cut.FEWEST_MASKS_TO_FIT:
            job.log.methods.append(
                "The graph cut used its built-in weights, which were fitted on BrEaST, because fewer than "
                f"{graph_cut.FEWEST_MASKS_TO_FIT} training scans had a mask; "
                "scores on BrEaST itself are then optimistic."
            )
            return GraphCutOutline(graph_cut.default_weights())
        job.log.methods.append("The graph cut's weights were fitted on the training patients' masks.")
        order = np.random.default_rng(job.derive_seed()).permutation(len(frames))
        frames = [frames[position] for position in sorted(order[: graph_cut.MAX_MASKS_TO_FIT])]

        def survey_frame(frame: tuple[int, int]) -> tuple[Arrays, np.ndarray]:
            sample = job.load_prepared(frame[0])
            return get_survey(sample, frame[1], job.source.runtime), np.array(np.asarray(sample.expert_mask)[frame[1]])

        examples = map_parallel(survey_frame, frames, count_scan_threads(), count_scan_threads())
        surveys, outlines = zip(*track_progress(examples, "Fitting the graph cut", len(frames)), strict=True)
        return GraphCutOutline(graph_cut.fit_weights(surveys, outlines))

    def estimate_seconds(self, workload: Workload) -> float:
        seconds_per_frame = SURVEY_SECONDS * workload.scan_count + CUT_SECONDS * workload.transformed_scan_count
        return seconds_per_frame * workload.frames_per_scan

    def describe_method(self) -> str:
        return (
            "Each lesion was outlined automatically: seeds were searched from an anatomical reference point, and a "
            "graph cut joined phase congruency with position, shape and intensity."
        )
