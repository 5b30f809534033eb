"""The input of a run's report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """Held-out results as tables. A *prediction table* has the columns of `predictions.csv`, one row per case."""

    title: str
    recipe: str
    profile: str
    seed: int
    settings: Mapping[str, Any]
    versions: Mapping[str, str]
    classes: Sequence[str]
    positive: str | None
    """None with more than two classes."""
    design: str
    """Such as "5-fold cross-validation by patient" or "external validation"."""
    cases: pd.DataFrame
    """The pipeline's prediction table, with whichever of centre, subtype, reference, `compare`, `by` and
    `clinical` are known."""
    images: pd.DataFrame
    """One row per held-out image: a prediction table's columns plus image, and any doppler and calipers (yes or no)."""
    cohort: pd.DataFrame
    """One row per case, held out or not: case, patient, label, part (its split or fold), images, and `describe`."""
    members: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """Prediction tables of the ensemble's members, comparator models, sequences and fusions."""
    rules: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """Prediction tables of the same probabilities under named decision rules, such as Dx1 and Dx2."""
    uncalibrated: pd.DataFrame | None = None
    """The prediction table before temperature scaling."""
    outlines: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """By method, the pipeline's first: per held-out image patient, sequence, dice, iou, intersection, union, hd95,
    r_hd_d and missed. Distances are in pixels. Images whose expert mask is empty are left out."""
    features: pd.DataFrame | None = None
    """Per held-out image: label, patient, then one column per feature, named `family_feature`."""
    history: pd.DataFrame | None = None
    """Per epoch: network, fold, stage, epoch, loss, validation_loss, validation_score."""
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """Further tables by title."""
    model_fingerprint: str | None = None
    """Tells a validation of this model from one of another fit of its recipe."""
    methods: Sequence[str] = ()
    """Sentences on the steps that ran, in order."""
    departures: Sequence[str] = ()
    caveats: Sequence[str] = ()
    """Shown beside the headline: a split by image, an expert's mask as input."""
    notes: Sequence[str] = ()
    """Findings of the data check, free of paths and ids."""
    left_out: Mapping[str, int] = field(default_factory=dict)
    """Images left out, by reason."""
    compare: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    """The merges of `--label`, which apply to comparators' labels too."""
    describe: Sequence[str] = ()
    prevalence: float | None = None
    clinical: Sequence[str] = ()
    """Columns of `cases`. With any, the model is the combined one, and `members` include "image" and "clinical"."""
    by: Sequence[str] = ()
    margin: float | None = None
    per_image: bool = False
    """Score images too, pooled and averaged over folds."""
    synthetic: bool = False
    published: str = ""
    """The paper's own figures, as context."""
    private_values: frozenset[str] = frozenset()
    """From `privacy.find_private_values`. A setting or a cell of `tables` that quotes one is withheld."""
    sequence_pseudonyms: Mapping[str, str] = field(default_factory=dict)
    """From `privacy.assign_sequence_pseudonyms`."""
