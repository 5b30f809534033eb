"""The report's page and files, made from the metrics alone."""

from collections.abc import Sequence
from pathlib import Path

from keras_ovary import files
from keras_ovary.reporting import cohorts, narrative, score_tables, study_tables
from keras_ovary.reporting.cells import Table
from keras_ovary.reporting.clinical import sections as clinical_sections
from keras_ovary.reporting.clinical.sections import Section
from keras_ovary.reporting.figures import cohort_plots, score_plots, study_plots
from keras_ovary.reporting.figures.canvas import Plot
from keras_ovary.reporting.prose.methods import build_methods
from keras_ovary.reporting.prose.results import build_results
from keras_ovary.reporting.prose.trust import build_trust_summary, list_other_caveats
from keras_ovary.reporting.score_tables import Metrics
from keras_ovary.stats.evaluation import MODEL


def write_document(metrics: Metrics, directory: Path) -> None:
    """Write tables/, figures/, report.html and, last, metrics.json."""
    sections = _build_sections(metrics)
    settings, checklists = study_tables.build_settings_table(metrics), study_tables.build_checklist_tables(metrics)
    # File by file, so that whatever the user put in these directories is kept.
    for table in [*(table for section in sections for table in section.tables), settings, *checklists]:
        if table.rows:
            files.write_csv(directory / "tables" / f"{table.name}.csv", table.to_frame())
    for plot in (plot for section in sections for plot in section.plots):
        files.write_text(directory / "figures" / f"{plot.name}.svg", plot.svg)
    page = narrative.render_summary(
        "report.html",
        metrics,
        trust=build_trust_summary(metrics),
        caveats=list_other_caveats(metrics),
        sections=sections,
        methods=build_methods(metrics),
        results=build_results(metrics),
        settings=settings,
        checklists=checklists,
    )
    files.write_text(directory / "report.html", page)
    files.write_json(directory / "metrics.json", metrics)


def _build_sections(metrics: Metrics) -> list[Section]:
    characteristics = metrics["characteristics"]
    member_plots = (
        [score_plots.plot_roc(metrics, "members"), score_plots.plot_member_aucs(metrics)] if metrics["members"] else []
    )
    sections = [
        _build_section(
            "External validation",
            [cohort_plots.plot_rocs(metrics), cohort_plots.plot_reliability(metrics)],
            [cohorts.build_cohort_table(metrics)],
        ),
        *clinical_sections.build_sections(metrics),
        _build_performance_section(metrics),
        _build_section("Members", member_plots, [score_tables.build_member_table(metrics)]),
        _build_per_image_section(metrics),
        _build_section("Outlines", [study_plots.plot_dice(metrics)], [study_tables.build_outline_table(metrics)]),
        _build_section(
            "Calibration and use",
            [
                score_plots.plot_reliability(metrics),
                score_plots.plot_decision_curve(metrics),
                score_plots.plot_abstention(metrics),
            ],
            [score_tables.build_calibration_table(metrics), score_tables.build_prevalence_table(metrics)],
        ),
        _build_section(
            "Subgroups and bias",
            [],
            [score_tables.build_subgroup_table(metrics), score_tables.build_bias_table(metrics)],
        ),
        _build_section("Features", [study_plots.plot_features(metrics)], study_tables.build_feature_tables(metrics)),
        _build_section("Training", study_plots.plot_learning_curves(metrics), []),
        _build_section("Further results", [], study_tables.build_further_tables(metrics)),
        _build_section(
            "Cohort",
            [study_plots.plot_flow(metrics)],
            [
                study_tables.build_characteristics_table(
                    "characteristics", "By diagnosis", characteristics.get("by_label")
                ),
                study_tables.build_characteristics_table(
                    "balance", "Balance between parts", characteristics.get("by_part")
                ),
            ],
        ),
    ]
    return [section for section in sections if section.plots or section.tables or section.lead]


def _build_performance_section(metrics: Metrics) -> Section:
    matrices = {"confusion": (MODEL, metrics["confusion"])} if "confusion" in metrics else {}
    for number, (name, rule) in enumerate(metrics["rules"].items(), 1):
        if rule["confusion"] != metrics["confusion"]:
            matrices[f"confusion_rule_{number}"] = (name, rule["confusion"])
    confusions = [
        (stem, f"{name}: confusion matrix", counts, metrics["classes"]) for stem, (name, counts) in matrices.items()
    ]
    curves = score_plots.plot_roc(metrics, "comparators") or score_plots.plot_class_rocs(metrics)
    tables = [
        score_tables.build_performance_table(metrics),
        score_tables.build_auc_table(metrics),
        score_tables.build_paired_test_table(metrics),
        score_tables.build_class_table("classes", "Each class", metrics.get("per_class")),
        *(score_tables.build_confusion_table(*confusion) for confusion in confusions),
    ]
    return _build_section(
        "Performance",
        [
            curves,
            *(score_plots.plot_confusion(*confusion, half_height=len(confusions) > 1) for confusion in confusions),
        ],
        tables,
    )


def _build_per_image_section(metrics: Metrics) -> Section:
    scores = metrics["per_image"] or {}
    note = "Intervals are t intervals over folds, which share training data, so they are only approximate."
    tables = [
        score_tables.build_class_table(
            "images_over_folds", "Per image, mean over folds", scores.get("over_folds"), note
        ),
        score_tables.build_class_table(
            "images", f"Per image, all {metrics['images']} together", scores.get("per_class")
        ),
    ]
    return _build_section("Images", [], tables)


def _build_section(title: str, plots: Sequence[Plot | None], tables: Sequence[Table]) -> Section:
    return Section(title, [plot for plot in plots if plot], [table for table in tables if table.rows])
