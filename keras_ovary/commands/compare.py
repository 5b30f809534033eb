"""Compare finished runs on their common cases."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_ovary.runs.matching import MatchedRuns, RunResults, match_runs, read_runs
from keras_ovary.runs.results import Run
from keras_ovary.stats import resampling
from keras_ovary.stats.pairwise import compare_all_pairs, find_common_scored
from keras_ovary.stats.scores import compute_auc, compute_scores

SELECTION_BIAS_NOTE = (
    "The winner's score is optimistic: it was picked as the best on these very cases, so part of its lead is luck. "
    "Confirm it on new patients, with `keras-ovary predict` on a labelled table."
)
REPORTED_SCORES = ("accuracy", "sensitivity", "specificity", "inconclusive", "auc_worst_case", "confusion")


def compare(runs: Sequence[str | Path | Run]) -> dict[str, Any]:
    """Score finished runs on the cases that all of them held out, and test each pair.

    Parameters
    ----------
    runs : sequence of str, Path or Run
        Two or more run directories, or results of `ko.run`, with the same classes.

    Returns
    -------
    dict
        `runs` maps each name to its scores, the highest AUC first; `confusion` is (classes, classes + 1), with
        inconclusive last. `pairs` has each pair's differences (first minus second) with `p` and Holm's `p_holm`.
        `notes` lists the limits of the comparison.

    Examples
    --------
    >>> from pathlib import Path
    >>> from sklearn.linear_model import LogisticRegression
    >>> from keras_ovary.study.phantoms import write_phantoms
    >>> def study(profile: ko.Profile, penalty: float = 1.0) -> ko.Study:
    ...     classifier = ko.Classical(ko.Radiomics(ko.Shape()), LogisticRegression(C=1 / penalty))
    ...     return ko.Study(locate=ko.GivenMask(), classify=classifier, split=ko.CrossValidation(2))
    >>> table = write_phantoms("breast", Path("scans"), patients=24, seed=0)
    >>> weak = ko.run(study, table, out="weak", profile="smoke")
    >>> strong = ko.run(study, table, out="strong", profile="smoke", settings={"penalty": 10})
    >>> comparison = ko.compare([weak, strong])
    >>> comparison["cases"], sorted(comparison["runs"])
    (24, ['strong', 'weak'])
    """
    inputs = [runs] if isinstance(runs, str | Path | Run) else runs
    entries = read_runs([run.folder if isinstance(run, Run) else Path(run) for run in inputs])
    matched = match_runs(entries)
    scored = find_common_scored(matched.models)
    results = {name: _describe_run(entry) | _score_run(name, matched, scored) for name, entry in entries.items()}
    ranking = sorted(results, key=lambda name: -(results[name]["auc"]["value"] or 0))
    model = matched.models[ranking[0]]
    return {
        "cases": len(model),
        "patients": len(np.unique(model.patients)),
        "positive": None if model.positive is None else model.classes[model.positive],
        "classes": list(model.classes),
        "class_counts": {name: int((model.truth == index).sum()) for index, name in enumerate(model.classes)},
        "runs": {name: results[name] for name in ranking},
        "pairs": compare_all_pairs(
            {name: matched.models[name] for name in ranking}, matched.dice, matched.dice_patients
        ),
        "notes": [*matched.notes, SELECTION_BIAS_NOTE],
    }


def _describe_run(entry: RunResults) -> dict[str, Any]:
    return {
        **{key: entry.index[key] for key in ("recipe", "profile", "synthetic")},
        "design": entry.design,
        "expert_inputs": list(entry.expert_inputs),
        "caveats": list(entry.caveats),
        "held_out": len(entry.cases),
    }


def _score_run(name: str, matched: MatchedRuns, scored: np.ndarray) -> dict[str, Any]:
    """The AUC covers only cases that every run scores, so that no run gains by declining the hard ones."""
    model = matched.models[name]
    scores = compute_scores(model)
    results = {
        "auc": compute_auc(model.select(scored)) | {"total": len(model)},
        **{key: scores[key] for key in REPORTED_SCORES if key in scores},
    }
    results["unscored"] = int((~model.is_scored).sum())
    results["accuracy_worst_case"] = scores.get("worst_case", scores)["accuracy"]
    results.setdefault("auc_worst_case", scores["auc"])
    if name in matched.dice:
        (mean,) = resampling.bootstrap(resampling.make_mean_statistic(matched.dice[name]), matched.dice_patients)
        results["dice"] = mean | {"images": len(matched.dice_patients)}
    return results
