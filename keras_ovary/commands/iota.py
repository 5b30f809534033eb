"""Score a table of ultrasound findings with the IOTA models."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd

from keras_ovary import files
from keras_ovary.commands.inputs.findings import ADNEX, FINDINGS, LR2, RMI, RULES, read_findings
from keras_ovary.commands.inputs.unused_options import reject_unused_options
from keras_ovary.data.tables.columns import TableInput, get_source, read_table, require_columns
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.progress import log_message
from keras_ovary.stats.clinical import iota as models


def iota(table: TableInput, out: str | Path | None = None, *, options: TableOptions | None = None) -> pd.DataFrame:
    """Apply the IOTA Simple Rules, Simple Rules Risk, ADNEX and LR2, and RMI I, to a table of ultrasound findings.

    Parameters
    ----------
    table : str, Path or DataFrame
        One row per mass. The Simple Rules need the yes/no columns B1 to B5 and M1 to M5, and their risk also
        oncology_centre. ADNEX needs age (years), lesion_mm, solid_mm, more_than_10_locules, papillations, shadows,
        ascites and oncology_centre, and uses ca125 (U/mL) where it is filled. LR2 needs age, ascites, papillary_flow,
        solid_mm, irregular_wall and shadows. RMI I needs multilocular, solid_areas (or solid_mm), metastases, ascites,
        bilateral, postmenopausal and ca125.
    out : str or Path, optional
        A new CSV file for the result.
    options : TableOptions, optional
        Its `columns`, `where` and `labels` apply. Every column is kept.

    Returns
    -------
    DataFrame
        The table's columns as text, then the results of each model whose findings it holds. Risks are probabilities
        from 0 to 1. A row without any finding of a model has empty results for it.

    Examples
    --------
    >>> mass = {"age": 55, "ca125": 42, "lesion_mm": 120, "solid_mm": 20, "more_than_10_locules": 1}
    >>> mass |= {"papillations": 0, "shadows": 0, "ascites": 1, "oncology_centre": 1}
    >>> ko.iota(pd.DataFrame([mass]))["adnex_malignant"].round(3).tolist()
    [0.676]
    """
    options, source = options or TableOptions(), get_source(table)
    used_columns = [*FINDINGS, "label", "patient", "case"]
    reject_unused_options("iota", options, used_fields=("labels", "keep"), used_columns=used_columns)
    with nullcontext() if out is None else files.reserve_output_file(Path(out)):
        rows = read_table(table, options)
        require_columns(rows, ["label"] if options.labels else [], source)
        findings = read_findings(rows, source)
        functions = {RULES: _apply_simple_rules, ADNEX: _apply_adnex, LR2: _apply_lr2, RMI: _apply_rmi}
        added = pd.concat([functions[name](values) for name, values in findings.items()], axis=1).reindex(rows.index)
        # The user's columns of these names, for example from another calculator, are kept.
        while collisions := [name for name in added if name in rows]:
            log_message(f"{source} already has {', '.join(collisions)}; the new columns end in _new.")
            added = added.rename(columns={name: f"{name}_new" for name in collisions})
        scored = rows.join(added).reset_index(drop=True)
        if out is not None:
            files.write_csv(Path(out), scored)
    return scored


def _apply_simple_rules(findings: pd.DataFrame) -> pd.DataFrame:
    arrays = _to_arrays(findings)
    result = {"simple_rules": models.apply_simple_rules(arrays)}
    _log_verification("Simple Rules", findings)
    if "oncology_centre" in findings:
        result["simple_rules_risk"] = models.compute_simple_rules_risk(arrays)
        _log_verification("Simple Rules Risk", findings)
    else:
        log_message("Simple Rules Risk is left out: it needs the column oncology_centre.")
    return pd.DataFrame(result, index=findings.index)


def _apply_adnex(findings: pd.DataFrame) -> pd.DataFrame:
    has_ca125 = findings["ca125"].notna().to_numpy()
    risks_without_ca125 = models.compute_adnex_risks(_to_arrays(findings), with_ca125=False)
    risks = risks_without_ca125.copy()
    risks[has_ca125] = models.compute_adnex_risks(_to_arrays(findings[has_ca125]), with_ca125=True)
    result = {
        "adnex_malignant": 1 - risks[:, 0],
        "adnex_model": np.where(has_ca125, "with_ca125", "without_ca125"),
        **{f"adnex_{name}": risks[:, index] for index, name in enumerate(models.ADNEX_CLASSES)},
        "adnex_malignant_without_ca125": 1 - risks_without_ca125[:, 0],
    }
    _log_verification("ADNEX", findings)
    if not has_ca125.all():
        log_message(
            f"{(~has_ca125).sum()} of those rows have no value in a column ca125, and got the model without it."
        )
    return pd.DataFrame(result, index=findings.index)


def _apply_lr2(findings: pd.DataFrame) -> pd.DataFrame:
    _log_verification(LR2, findings)
    return pd.DataFrame({"lr2_risk": models.compute_lr2_risk(_to_arrays(findings))}, index=findings.index)


def _apply_rmi(findings: pd.DataFrame) -> pd.DataFrame:
    _log_verification(RMI, findings)
    if missing_count := findings["ca125"].isna().sum():
        log_message(f"{missing_count} of those rows have no value in the column ca125, so their index is empty.")
    return pd.DataFrame({"rmi": models.compute_rmi(_to_arrays(findings))}, index=findings.index)


def _to_arrays(findings: pd.DataFrame) -> models.Findings:
    return {name: findings[name].to_numpy() for name in findings}


def _log_verification(model: str, findings: pd.DataFrame) -> None:
    log_message(f"{model}, {len(findings)} rows: {models.VERIFICATION_NOTES[model]}")
