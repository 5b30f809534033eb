"""The IOTA models and RMI I for adnexal masses. Findings are arrays with one value per mass; present is 1, absent 0."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit, softmax

Findings = Mapping[str, np.ndarray]

BENIGN_FEATURES = ("b1", "b2", "b3", "b4", "b5")
MALIGNANT_FEATURES = ("m1", "m2", "m3", "m4", "m5")
ADNEX_CLASSES = ("benign", "borderline", "stage_i", "stage_ii_iv", "metastatic")
MORE_THAN_THREE_PAPILLATIONS = 4

VERIFICATION_NOTES = {
    "Simple Rules": "three sources agree on the ten features and two on the rule, one being the IOTA group's site.",
    "Simple Rules Risk": "weakly confirmed. The coefficients come from one transcription with two decimals, and its "
    "one worked example exercises 5 of the 12. Compare them with Timmerman 2016, Table 8, before you publish.",
    "ADNEX": "five public implementations agree on every coefficient, with and without CA-125, and 14 worked "
    "examples are reproduced, four of them from the papers. The printed tables were not consulted.",
    "LR2": "two public sources agree on the coefficients. No published worked example was found.",
    "RMI I": "three sources agree on the formula, among them the paper's abstract and NICE guideline CG122.",
}

# Timmerman et al. 2016, doi:10.1016/j.ajog.2016.01.007.
RISK_INTERCEPT = -0.97
RISK_WEIGHTS = {
    "b1": -3.41, "b2": -2.25, "b3": -1.66, "b4": -2.75, "b5": -1.86,
    "m1": 2.19, "m2": 2.65, "m3": 1.53, "m4": 0.98, "m5": 1.55,
    "oncology_centre": 0.92,
}  # fmt: skip

# Timmerman et al. 2005, J Clin Oncol 23:8794-8801.
LR2_INTERCEPT, LR2_MAX_SOLID_MM = -5.3718, 50
LR2_WEIGHTS = {
    "age": 0.0354, "ascites": 1.6159, "papillary_flow": 1.1768, "solid_mm": 0.0697, "irregular_wall": 0.9586,
    "shadows": -2.9486,
}  # fmt: skip
RMI_FEATURES = ("multilocular", "solid_areas", "metastases", "ascites", "bilateral")

# Log odds against benign, for the other four of ADNEX_CLASSES. Van Calster et al. 2014, doi:10.1136/bmj.g5920.
ADNEX_WITH_CA125 = {
    "intercept": (-7.577663, -12.276041, -14.91583, -11.909267),
    "age": (0.004506, 0.01726, 0.051239, 0.033601),
    "log2_ca125": (0.111642, 0.197249, 0.765456, 0.276166),
    "log2_lesion_mm": (0.372046, 0.87353, 0.430477, 0.449025),
    "solid_ratio": (6.967853, 9.583053, 10.37696, 6.644939),
    "solid_ratio_squared": (-5.65588, -5.83319, -5.70975, -2.3033),
    "more_than_10_locules": (1.375079, 0.791873, 0.273692, 0.89998),
    "papillations": (0.604238, 0.400369, 0.389874, 0.215645),
    "shadows": (-2.04157, -1.87763, -2.35516, -2.49845),
    "ascites": (0.971061, 0.452731, 1.348408, 1.636407),
    "oncology_centre": (0.953043, 0.452484, 0.459021, 0.808887),
}
# A separate fit. Van Calster et al. 2020, doi:10.1136/bmj.m2614.
ADNEX_WITHOUT_CA125 = {
    "intercept": (-7.412534, -12.201607, -12.826207, -11.424379),
    "age": (0.003489, 0.017607, 0.045172, 0.033407),
    "log2_lesion_mm": (0.430701, 0.98728, 0.759002, 0.560396),
    "solid_ratio": (7.117925, 10.07145, 11.83296, 7.264105),
    "solid_ratio_squared": (-5.74135, -6.17742, -6.64336, -2.77392),
    "more_than_10_locules": (1.343699, 0.763081, 0.316444, 0.983394),
    "papillations": (0.607211, 0.410449, 0.390959, 0.199164),
    "shadows": (-2.11885, -1.98073, -2.94082, -2.63702),
    "ascites": (1.167767, 0.77054, 2.691276, 2.185574),
    "oncology_centre": (0.983227, 0.543677, 0.929483, 0.906249),
}


def apply_simple_rules(findings: Findings) -> np.ndarray:
    """Benign or malignant where only that kind of feature is present, else inconclusive (Timmerman et al. 2008)."""
    benign = np.any([findings[name] for name in BENIGN_FEATURES], axis=0)
    malignant = np.any([findings[name] for name in MALIGNANT_FEATURES], axis=0)
    return np.where(benign == malignant, "inconclusive", np.where(malignant, "malignant", "benign"))


def compute_simple_rules_risk(findings: Findings) -> np.ndarray:
    """The probability of malignancy, from the ten features and `oncology_centre`."""
    return np.asarray(expit(RISK_INTERCEPT + sum(weight * findings[name] for name, weight in RISK_WEIGHTS.items())))


def compute_lr2_risk(findings: Findings) -> np.ndarray:
    """The probability of malignancy. Age is in years, and the solid part's diameter in mm."""
    terms = {**findings, "solid_mm": np.minimum(findings["solid_mm"], LR2_MAX_SOLID_MM)}
    return np.asarray(expit(LR2_INTERCEPT + sum(weight * terms[name] for name, weight in LR2_WEIGHTS.items())))


def compute_rmi(findings: Findings) -> np.ndarray:
    """Risk of Malignancy Index I (Jacobs et al. 1990), with CA-125 in U/mL. It is NaN where CA-125 is."""
    feature_count = np.sum([findings[name] for name in RMI_FEATURES], axis=0)
    ultrasound_score = np.where(feature_count > 1, 3, feature_count)
    return np.asarray(ultrasound_score * np.where(findings["postmenopausal"], 3, 1) * findings["ca125"])


def compute_adnex_risks(findings: Findings, with_ca125: bool) -> np.ndarray:
    """(masses, 5) probabilities of ADNEX_CLASSES. Age is in years, CA-125 in U/mL and diameters in mm."""
    solid_ratio = findings["solid_mm"] / findings["lesion_mm"]
    terms = {
        **findings,
        "intercept": np.ones_like(solid_ratio),
        "log2_lesion_mm": np.log2(findings["lesion_mm"]),
        "solid_ratio": solid_ratio,
        "solid_ratio_squared": solid_ratio**2,
        "papillations": np.minimum(findings["papillations"], MORE_THAN_THREE_PAPILLATIONS),
    }
    if with_ca125:
        terms["log2_ca125"] = np.log2(findings["ca125"])
    coefficients = ADNEX_WITH_CA125 if with_ca125 else ADNEX_WITHOUT_CA125
    log_odds = sum(np.outer(terms[name], (0, *weights)) for name, weights in coefficients.items())
    return np.asarray(softmax(log_odds, axis=1))
