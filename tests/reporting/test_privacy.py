import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_ovary.commands.evaluate import evaluate
from keras_ovary.data.tables.options import TableOptions
from keras_ovary.files import format_json
from keras_ovary.reporting import assembly, card, privacy
from keras_ovary.reporting.narrative import format_summary
from keras_ovary.reporting.record_builder import ReportOptions, build_record, find_column_errors
from keras_ovary.reporting.run_report import compute_run_metrics, write_report

PATIENT_COUNT, VIEW_COUNT = 22, 4
PATIENTS = [f"P{index:02}" for index in range(PATIENT_COUNT)]
TEXT_COLUMNS = ("reference", "subtype", "centre", "note", "sequence")


@pytest.fixture(scope="module")
def make_private_record(pipeline, make_predictions):
    """A function to a record with private tokens in every column, and to those tokens."""

    def make_private_record(seed, template, patients_per_token):
        random = np.random.default_rng(seed)
        tokens = []

        def draw_tokens(prefix, count=PATIENT_COUNT):
            tokens.extend(f"{prefix}{number}" for number in random.integers(10**11, 10**12, count))
            return tokens[-count:]

        record_numbers = draw_tokens("")
        table = pd.DataFrame({
            "mrn": record_numbers, "copy": record_numbers, "visit": draw_tokens(""), "case": draw_tokens("c"),
            "label": ["benign", "malignant"] * 11, "risk": random.random(PATIENT_COUNT), "grade": draw_tokens(""),
            "share": f"/home/{draw_tokens('user', 1)[0]}/scans",
        })  # fmt: skip
        for column in TEXT_COLUMNS:
            rare_values = np.repeat(draw_tokens("zq", 10), patients_per_token)[:10]
            table[column] = [*map(template.format, rare_values), *["histology"] * 12]
        table = table.loc[table.index.repeat(VIEW_COUNT)]
        table["image"] = [f"{token}.png" for token in draw_tokens("scan", len(table))]
        cohort, predictions = make_predictions(table, TableOptions(columns={"patient": "MRN"}))
        row = cohort.rows[0]
        predictions.members = {f"histology + {row.sequence}": predictions.cases}
        scores = dict.fromkeys(("dice", "iou", "intersection", "union", "hd95", "r_hd_d"), 0.5) | {"missed": False}
        predictions.outlines = {
            "U-Net": [{"patient": r.patient, "sequence": r.sequence, **scores} for r in cohort.rows]
        }
        predictions.tables = {
            "Centres held out": [{"fold": "1", "centre": row.cells["centre"]}, {"fold": "2", "centre": "histology"}],
            "Hardest": [
                {"case": row.case, "who": int(row.patient), "text": f"see {row.cells['note']}", "file": row.name}
            ],
            "Inner validation": [{"fold": "1", "sequence": row.sequence, "classifier": "svm", "cases": 12}],
        }
        predictions.history = [
            {"network": f"unet ({row.sequence})", "fold": "1", "stage": "head", "epoch": 1}
            | dict.fromkeys(("loss", "validation_loss", "validation_score"), 0.5)
        ]
        rows = dict(enumerate(cohort.rows))
        options = ReportOptions(compare=("grade",), describe=("mrn", "copy", "visit", "share", *TEXT_COLUMNS))
        run_settings = {"folds": 5, "skip": [row.patient], "weights": row.image, "masks": "expert"}
        parts = dict.fromkeys(rows, "test")
        return build_record(
            predictions, pipeline, rows, parts, options, seed=0, settings=run_settings, design="test"
        ), tokens

    return make_private_record


@settings(max_examples=5, deadline=None, derandomize=True)
@given(
    st.integers(0, 1000), st.sampled_from(["{}", "sister of {}", "Müller-{}", "<b>{}", "(a+) {}"]), st.integers(1, 2)
)
def test_metrics_contain_no_private_token(make_private_record, seed, template, patients_per_token):
    record, tokens = make_private_record(seed, template, patients_per_token)
    text = format_json(compute_run_metrics(record))
    assert [token for token in tokens if token in text] == []


def test_shared_files_contain_shared_categories_and_no_private_token(make_private_record, pipeline, tmp_path):
    record, tokens = make_private_record(0, "{}", 2)
    metrics = write_report(record, tmp_path)
    model_card = card.format_model_card(pipeline, metrics["class_counts"], "test", format_summary(metrics), False)
    text = "".join([model_card, *(f"{path.name} {path.read_text()}" for path in tmp_path.rglob("*.*"))])
    assert [token for token in tokens if token in text] == []

    sizes = {
        name: {key: row["cases"] for key, row in group["levels"].items()}
        for name, group in metrics["subgroups"].items()
    }
    assert sizes["subtype"] == {"histology": 12, "other": 10}
    assert sizes["centre"] == {"centre of fold 1": 2, "histology": 12, "other": 8}
    assert metrics["tables"]["Centres held out"]["rows"] == [["1", "centre of fold 1"], ["2", "histology"]]
    assert metrics["tables"]["Inner validation"]["rows"] == [["1", "sequence 1", "svm", 12]]
    assert list(metrics["members"]) == ["histology + sequence 1"]
    assert metrics["run"]["settings"] == {"folds": 5, "skip": "withheld", "weights": "withheld", "masks": "expert"}


def test_evaluate_pools_rare_values_and_withholds_a_copy_of_the_ids():
    record_numbers = [str(4100 + 37 * index) for index in range(PATIENT_COUNT)]
    table = pd.DataFrame({"mrn": record_numbers, "copy": record_numbers, "label": ["benign", "malignant"] * 11})
    table = table.assign(risk=np.linspace(0.1, 0.9, PATIENT_COUNT), reference=["Zelda", "Zora", *["histology"] * 20])
    options = TableOptions(columns={"patient": "mrn"})
    metrics = evaluate(table, score="risk", describe=["copy", "reference"], options=options)
    assert list(metrics["subgroups"]["reference"]["levels"]) == ["histology", "other"]
    assert metrics["characteristics"]["by_label"]["columns"]["copy"]["kind"] == "withheld"
    assert "Zelda" not in format_json(metrics)


def test_find_identifier_columns_follows_column_mappings():
    options = TableOptions(columns={"Patient": " MRN", "centre": "mrn", "image": "File", "label": "Diagnosis"})
    headings = privacy.find_identifier_columns(options)
    assert {"patient", "case", "mask", "mrn", "centre", "file"} <= headings
    assert not {"label", "diagnosis"} & headings


def test_describing_a_mapped_id_column_is_an_error(make_predictions):
    cohort, _ = make_predictions({"MRN": [41, 57], "risk": [0.1, 0.9]}, TableOptions(columns={"patient": "MRN"}))
    assert "ids or paths" in next(find_column_errors("--describe", "MRN", cohort.rows))
    assert list(find_column_errors("--describe", "risk", cohort.rows)) == []


@pytest.mark.parametrize(
    "heading, template, kind",
    [
        ("x", lambda index: f"19{40 + index}0312", "withheld"),
        ("x", lambda index: f"19{40 + index}-03-12", "withheld"),
        ("x", lambda index: f"0{index % 2 + 1}.03.2020", "withheld"),
        ("x", lambda index: str(20_011 + 137 * index), "withheld"),
        ("x", lambda index: f"{7 * index:04}", "withheld"),
        ("x", lambda index: str(501 + index), "withheld"),
        ("x", lambda index: f"{index if index else 99}.0", "withheld"),
        ("x", lambda index: f"C:\\scans\\{index % 2}", "withheld"),
        ("year of birth", lambda index: str(1940 + 2 * index), "withheld"),
        ("age at first birth", lambda index: str(20 + index % 13), "numeric"),
        ("platelets", lambda index: str(150_000 + 7000 * index), "numeric"),
        ("ca125", lambda index: str(3 + index**3), "numeric"),
        ("scanner id", lambda index: str(index % 3), "categorical"),
        ("texture", lambda index: ["solid/cystic", "solid"][index % 2], "categorical"),
    ],
)
def test_describe_columns_withholds_ids_and_dates_only(heading, template, kind):
    table = pd.DataFrame({"patient": PATIENTS, "label": "benign", heading: map(template, range(PATIENT_COUNT))})
    assert assembly.describe_columns(table, "label", [heading])["columns"][heading]["kind"] == kind


def test_small_group_has_no_quartiles():
    table = pd.DataFrame(
        {"patient": PATIENTS, "label": ["a"] * 21 + ["b"], "age": [str(30 + 2 * i) for i in range(22)]}
    )
    groups = assembly.describe_columns(table, "label", ["age"])["columns"]["age"]["groups"]
    assert (groups["a"]["quartiles"], groups["b"]["quartiles"]) == ([40, 50, 60], None)


def test_views_of_one_patient_are_pooled_without_patient_ids():
    table = pd.DataFrame({"reference": [*np.repeat(PATIENTS, VIEW_COUNT), *["histology"] * 10]})
    assert set(privacy.pool_rare_values(table, "reference")) == {"histology", "other"}
