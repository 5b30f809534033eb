"""Fitting and selecting changes, on simulated sites whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logit

from keras_ovary.adaptation import selection as selection_module
from keras_ovary.adaptation.correction import CorrectionFitter
from keras_ovary.adaptation.rules import compute_decision_gain, refit_rule, rescale_rule
from keras_ovary.adaptation.selection import Candidate, compute_log_losses, select_adaptation
from keras_ovary.adaptation.site import SiteCase
from keras_ovary.adaptation.summary import compute_metrics, format_summary
from keras_ovary.pipeline.combine import Calibration, Combiner
from keras_ovary.pipeline.decide import Rule
from keras_ovary.pipeline.estimators import Linear, RadialBasis
from keras_ovary.pipeline.step import SequenceStep
from keras_ovary.study.parts.decision import CaseScores

SHIFTED, ROTATED = ((-2,), (0,)), ((-0.3, -1.2), (0.3, 1.2))


@pytest.fixture(autouse=True)
def use_few_folds(monkeypatch):
    monkeypatch.setattr(selection_module, "SMALL_SITE_FOLDS", 4)
    monkeypatch.setattr(selection_module, "LARGE_SITE_FOLDS", 3)


def summarize_selection(pipeline, cases, **arguments):
    selection = select_adaptation(pipeline, cases, **arguments)
    metrics = compute_metrics(pipeline, cases, selection, {}, has_record=True)
    return selection, " ".join(format_summary(metrics).split())


def test_calibration_recovers_known_offset(site):
    cases = site.draw_cases(1000, 0, SHIFTED)
    correction = CorrectionFitter(site.pipeline, cases).fit_correction(np.arange(len(cases)), with_heads=False)
    calibration = correction.combiner.calibrations["probe"]
    assert calibration.temperature == pytest.approx(2, rel=0.15)
    assert np.diff(calibration.offset)[0] == pytest.approx(2, abs=0.3)


def test_shifted_site_regains_stated_error_rate(site):
    adapted = select_adaptation(site.pipeline, site.draw_cases(120, 0, SHIFTED)).applied.apply_to(site.pipeline)
    labels, stored_probabilities, stored_decisions = site.predict_new_cases(site.pipeline, SHIFTED)
    _, probabilities, decisions = site.predict_new_cases(adapted, SHIFTED)
    assert np.mean(stored_decisions[labels == 1] == "benign") > 0.3
    assert np.mean(decisions[labels == 1] == "benign") < 0.17
    assert np.mean(decisions == "inconclusive") < 0.35
    assert (
        compute_log_losses(labels, probabilities).mean() < 0.8 * compute_log_losses(labels, stored_probabilities).mean()
    )


def test_summary_names_figures_that_got_worse(site):
    _, text = summarize_selection(site.pipeline, site.draw_cases(40, 0, SHIFTED))
    assert text.count("Adapted:") == 1
    assert "inconclusive, from" in text.partition("Worse after than before:")[2]


def test_head_learns_feature_that_stored_model_ignores(site):
    applied = select_adaptation(site.pipeline, site.draw_cases(60, 0, ROTATED)).applied
    labels, probabilities, _ = site.predict_new_cases(applied.apply_to(site.pipeline), ROTATED)
    assert applied.level == "heads"
    assert np.mean(probabilities.argmax(axis=1) == labels) > 0.8  # The stored head's expectation is 0.62.


def test_model_that_fits_site_is_unchanged_and_summary_says_so(site):
    selection, text = summarize_selection(site.pipeline, site.draw_cases(30, 2))
    assert selection.applied.apply_to(site.pipeline) == site.pipeline
    assert "Not adapted" in text
    assert "Tried, not applied" in text
    assert "error rate of 10 % is not assured" in text


def test_labels_of_a_patient_do_not_affect_its_cross_validated_outputs(site, monkeypatch):
    monkeypatch.setattr(selection_module, "assign_groups", lambda groups, *_: [group % 3 for group in groups])
    cases = [replace(case, group=case.group // 2) for case in site.draw_cases(72, 0, ROTATED)]
    relabelled = [replace(case, label=1 - case.label) if case.group == 0 else case for case in cases]
    first, second = (select_adaptation(site.pipeline, members).after for members in (cases, relabelled))
    np.testing.assert_array_equal(first.probabilities[:2], second.probabilities[:2])
    np.testing.assert_array_equal(first.decisions[:2], second.decisions[:2])
    assert not np.allclose(first.probabilities[2:4], second.probabilities[2:4])


def test_requested_error_rate_never_rules_out_scarce_class(site):
    selection, text = summarize_selection(site.pipeline, site.draw_cases(30, 0), error_rate=0.05)
    assert selection.applied.rule.floors == (0, 0)
    assert "The class malignant is never ruled out: an error rate of 5 % needs 19" in text


def test_three_classes_adapt_with_one_class_absent(site):
    weights = np.zeros((6, 3))
    weights[:3] = 8 * np.eye(3)
    step = replace(site.pipeline.steps[0], estimator=Linear(weights, np.zeros(3)))
    pipeline = replace(
        site.pipeline, classes=("a", "b", "c"), steps=(step,), combiner=Combiner(("probe",)), rule=Rule()
    )
    means = ((2, 0, 2), (0, 2, 2))
    selection, text = summarize_selection(pipeline, site.draw_cases(40, 0, means, pipeline))
    labels, stored_probabilities, _ = site.predict_new_cases(pipeline, means, 200)
    _, probabilities, _ = site.predict_new_cases(selection.applied.apply_to(pipeline), means, 200)
    assert (
        np.mean(probabilities.argmax(axis=1) == labels) > np.mean(stored_probabilities.argmax(axis=1) == labels) + 0.15
    )
    assert "No case is c" in text


@pytest.mark.parametrize("kind", ["kernel", "clips", "sequences"])
def test_stored_heads_give_the_probabilities_that_were_cross_validated(site, kind):
    pipeline, random, sequences = site.pipeline, np.random.default_rng(0), (None,)
    if kind == "kernel":
        kernel = RadialBasis(random.normal(size=(40, 6)), 0.2, Linear(random.normal(size=(40, 2)), np.zeros(2)))
        pipeline = replace(pipeline, steps=(replace(pipeline.steps[0], estimator=kernel),))
    elif kind == "clips":
        pipeline = replace(pipeline, combiner=replace(pipeline.combiner, peak_class=1))
    else:
        sequences = ("t1", "t2")
        steps = tuple(SequenceStep(name, pipeline.steps[0]) for name in sequences)
        pipeline = replace(
            pipeline, steps=steps, combiner=Combiner(("probe",), {"t1/probe": Calibration(3)}, sequences)
        )
    embeddings = random.normal(size=(20, len(sequences), 3, 6))

    def predict_cases(model):
        return [
            SiteCase(
                tuple(site.predict_scan(model, *scan) for scan in zip(values, str(index) * 2, sequences, strict=False)),
                int(values[..., 1].mean() > 0),
                index,
            )
            for index, values in enumerate(embeddings)
        ]

    cases = predict_cases(pipeline)
    correction = CorrectionFitter(pipeline, cases).fit_correction(np.arange(20), with_heads=True)
    adapted = Candidate("heads", "stored", correction, pipeline.rule).apply_to(pipeline)
    expected = [adapted.predict_probabilities(correction.correct_results(case)) for case in cases]
    np.testing.assert_allclose(
        [adapted.predict_probabilities(case.results) for case in predict_cases(adapted)], expected
    )
    assert len(correction.residuals) == len(sequences)
    assert not np.allclose([adapted.predict_probabilities(case.results) for case in cases], expected, atol=0.01)


def test_refitted_sensitivity_threshold_moves_band_in_log_odds():
    risks = np.linspace(0.05, 0.95, 19)
    scores = CaseScores(np.ones(19, int), np.column_stack([1 - risks, risks]), np.arange(19))
    rule = refit_rule(Rule(1, 0.4, (0.3, 0.5), error_rate=0.1), scores)
    assert rule.threshold == pytest.approx(0.1)
    np.testing.assert_allclose(logit(rule.band) - logit(0.1), logit([0.3, 0.5]) - logit(0.4))


def test_rescaled_rule_keeps_decisions_under_monotone_correction():
    risks = np.random.default_rng(0).random(50)
    stored, corrected = (np.column_stack([1 - values, values]) for values in (risks, risks**3))
    rule = Rule(1, 0.5, (0.4, 0.6))
    assert list(map(rescale_rule(rule, stored, corrected).decide, corrected)) == list(map(rule.decide, stored))


def test_more_missed_cancers_outweigh_more_correct_decisions():
    labels = np.repeat([0, 1], 10)
    before, after = np.array([1] * 5 + [0] * 5 + [1] * 10), np.array([0] * 11 + [1] * 9)
    assert compute_decision_gain(Rule(1, critical_class=1), labels, before, after) == 4 - 10
    assert compute_decision_gain(Rule(1, critical_class=1, error_rate=0.1), labels, before, after) == 4
