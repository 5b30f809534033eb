"""The table of what each feature adds to each prediction of a linear model."""

from collections import defaultdict

from keras_ovary.data.sample import Sample, SampleResult
from keras_ovary.inference.tables import Table
from keras_ovary.pipeline.contributions import compute_case_contributions, compute_scan_contributions
from keras_ovary.pipeline.pipeline import Pipeline, Record

COLUMNS = ("case", "image", "model", "class", "feature", "value", "contribution")


class ContributionCollector:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._results: dict[str, list[SampleResult]] = defaultdict(list)
        self._records: dict[str, list[Record]] = defaultdict(list)

    def add_sample(self, sample: Sample) -> None:
        self._results[sample.row.case].append(sample.result)
        records = compute_scan_contributions(self._pipeline, sample)
        self._records[sample.row.case] += [{"image": sample.row.name, **record} for record in records]

    def build_table(self) -> Table:
        """Each case's scans, then its case steps, whose `image` is empty."""
        records = [
            {"case": case, "image": "", **record}
            for case, results in self._results.items()
            for record in (*self._records[case], *compute_case_contributions(self._pipeline, results))
        ]
        return Table.from_records(records, COLUMNS)
