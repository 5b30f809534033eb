"""Bringing the `pipeline.json` of an earlier format to the current one, in memory. Format 1 is a subset of format 2."""

import re
from typing import Any

from keras_ovary.pipeline.decide import find_critical_class

_TYPE_NAMES = {
    "about": "metadata",
    "only_for": "sequence_step",
    "cut_outline": "graph_cut_outline",
    "joint_look": "two_pass_outline",
    "scaling": "calibration",
}
_FIELD_NAMES = {
    "pipeline": {"about": "metadata"},
    "view": {"around": "target"},
    "guard": {"traits": "feature_names"},
    "joint_look": {"first": "scan_view", "second": "crop_view", "knows_normal": "has_normal_class"},
    "probe_classifier": {"machine": "estimator"},
    "feature_classifier": {"machines": "estimators"},
    "combiner": {"scalings": "calibrations"},
    "rule": {"least": "floors"},
}


def migrate_index(index: dict[str, Any]) -> dict[str, Any]:
    """Those formats hold each file's size and no checksum."""
    needs = index["pipeline"]["about"]["needs"]
    is_volumetric = "sequence" in needs
    pipeline = _rename(index["pipeline"], is_volumetric)
    pipeline["steps"] = [step for stored in pipeline["steps"] for step in (*_list_component_steps(stored), stored)]
    critical_class = find_critical_class(pipeline["classes"], pipeline["rule"]["positive"])
    pipeline["rule"]["critical_class"] = critical_class
    pipeline["rule"]["error_rate"] = _read_error_rate(" ".join(pipeline["metadata"]["methods"]))
    pipeline["combiner"]["peak_class"] = None if is_volumetric or "mask" in needs else critical_class
    return index | {"files": {name: {"bytes": size} for name, size in index["files"].items()}, "pipeline": pipeline}


def _read_error_rate(methods: str) -> float | None:
    """Those formats state it only in a sentence of the Methods, whose wording is fixed."""
    if match := re.search(r"so that at most (\d+)% of its cases", methods):
        return int(match[1]) / 100 or None
    if match := re.search(r"for a sensitivity of (\d+)%", methods):
        return (100 - int(match[1])) / 100 or None
    return None


def _list_component_steps(step: dict[str, Any]) -> list[dict[str, Any]]:
    """Measuring the components used to fill a sample's `parts` as a side effect."""
    if step["is"] == "sequence_step":
        return [step | {"step": inner} for inner in _list_component_steps(step["step"])]
    return [feature_set for feature_set in step.get("features", ()) if feature_set["is"] == "components"]


def _rename(value: Any, is_volumetric: bool) -> Any:
    if isinstance(value, list):
        return [_rename(element, is_volumetric) for element in value]
    if not isinstance(value, dict):
        return value
    type_name = value["is"]
    if type_name == "mapping":
        return value | {"items": {key: _rename(element, is_volumetric) for key, element in value["items"].items()}}
    field_names = _FIELD_NAMES.get(type_name, {})
    renamed = {field_names.get(key, key): _rename(element, is_volumetric) for key, element in value.items()}
    if type_name in ("joint_look", "network_outline"):
        renamed["is_volumetric"] = is_volumetric
    return renamed | {"is": _TYPE_NAMES.get(type_name, type_name)}
