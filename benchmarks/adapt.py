"""Adapt breast_ultrasound on seeded samples of a site's scans, and score the patients that were not sampled.

    python benchmarks/adapt.py ../shared/data/breast-us-outside/manifest.csv --cache /tmp/outside.pickle

Every scan is a case. Whole patients are sampled, whatever their labels, until a sample has its size.
"""

import argparse
import pickle
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from keras_ovary.adaptation.eligibility import MIN_CLASS_GROUPS, select_rows
from keras_ovary.adaptation.selection import compute_log_losses, select_adaptation
from keras_ovary.adaptation.site import group_site_cases, predict_site_scans
from keras_ovary.commands.inputs.prediction_cohort import read_prediction_cohort
from keras_ovary.pipeline.storage import load_pipeline


def load_cases(stored, table, cache):
    if cache and cache.exists():
        scans = pickle.loads(cache.read_bytes())
    else:
        cohort = select_rows(stored.pipeline, read_prediction_cohort(stored.pipeline, table, None, None, {}))
        scans = predict_site_scans(stored, cohort)
        if cache:
            cache.write_bytes(pickle.dumps(scans))
    print("Statuses:", dict(Counter(scan.result.status for scan in scans)))
    rows = (replace(scan.result.row, case=scan.result.row.name) for scan in scans)
    scans = [scan._replace(result=scan.result._replace(row=row)) for scan, row in zip(scans, rows, strict=True)]
    return group_site_cases(scans, stored.pipeline.classes)


def split_cases(cases, size, max_patient_cases, random):
    """Samples that `adapt` would reject for too few patients of a class are drawn again."""
    while True:
        sample = []
        for group in random.permutation(sorted({case.group for case in cases})):
            members = [case for case in cases if case.group == group]
            sample += [members[index] for index in random.permutation(len(members))[:max_patient_cases]]
            if len(sample) >= size:
                break
        sample, groups = sample[:size], {case.group for case in sample}
        if min(len({case.group for case in sample if case.label == label}) for label in (0, 1)) >= MIN_CLASS_GROUPS:
            return sample, [case for case in cases if case.group not in groups]


def score_outputs(labels, probabilities, decisions):
    is_scored = ~np.isnan(probabilities[:, 0])
    return {
        "AUC": roc_auc_score(labels[is_scored], probabilities[is_scored, 1]),
        "log loss": np.nanmean(compute_log_losses(labels, probabilities)),
        "cancers called benign": np.mean(decisions[labels == 1] == 0),
        "benign called malignant": np.mean(decisions[labels == 0] == 1),
        "inconclusive": np.mean(decisions < 0),
        "correct": np.mean(decisions == labels),
    }


def score_candidate(pipeline, candidate, cases):
    pipeline = replace(pipeline, combiner=candidate.correction.combiner, rule=candidate.rule)
    return score_results(pipeline, cases, [candidate.correction.correct_results(case) for case in cases])


def score_results(pipeline, cases, results):
    records = pipeline.predict_cases(result for case_results in results for result in case_results)
    probabilities = np.array([[record["p_benign"], record["p_malignant"]] for record in records])
    decisions = np.array([{"benign": 0, "malignant": 1}.get(record["decision"], -1) for record in records])
    return score_outputs(np.array([case.label for case in cases]), probabilities, decisions)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--cache", type=Path, help="A file for the one pass of predictions.")
    parser.add_argument("--sizes", type=int, nargs="+", default=[30, 60, 120])
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--max-patient-cases", type=int, help="Sample at most this many scans of a patient.")
    arguments = parser.parse_args()
    stored = load_pipeline(Path("breast_ultrasound"))
    pipeline, cases = stored.pipeline, load_cases(stored, arguments.table, arguments.cache)
    for size in arguments.sizes:
        rows, changes, start = [], Counter(), time.process_time()
        for seed in range(arguments.repeats):
            sample, rest = split_cases(cases, size, arguments.max_patient_cases, np.random.default_rng([size, seed]))
            selection = select_adaptation(pipeline, sample)
            changes[f"{selection.applied.level} probabilities, {selection.applied.rule_change} thresholds"] += 1
            labels = np.array([case.label for case in sample])
            rows.append({
                "before": score_results(pipeline, rest, [case.results for case in rest]),
                "after": score_candidate(pipeline, selection.applied, rest),
                "reported before": score_outputs(labels, *selection.before),
                "reported after": score_outputs(labels, *selection.after),
            })  # fmt: skip
        scores = {stage: pd.DataFrame(row[stage] for row in rows) for stage in rows[0]}
        change = scores["after"] - scores["before"]
        table = pd.DataFrame({stage: values.mean() for stage, values in scores.items()})
        print(f"\n{size} cases, {(time.process_time() - start) / arguments.repeats:.1f} s of CPU each: {dict(changes)}")
        print(table.assign(**{"min change": change.min(), "max change": change.max()}).round(3).to_string(), flush=True)
        print("Samples with a higher log loss on the rest:", (change["log loss"] > 0).sum())


if __name__ == "__main__":
    main()
