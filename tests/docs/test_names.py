"""The manual's qualified names exist."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_functions_that_docs_name_are_defined_in_their_modules():
    sources = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text("utf-8")
        for path in (ROOT / "keras_ovary").rglob("*.py")
    }
    text = "".join(path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md"))
    names = re.findall(r"`([a-z_.]+)\.([a-z_]+)\(", text) + re.findall(r"`(keras_ovary[a-z_.]+)\.([a-z_]+)`", text)
    results = {
        f"{module}.{name}": any(f"def {name}(" in source for source in matches)
        for module, name in names
        if (matches := [source for path, source in sources.items() if f".{path}".endswith(f".{module}")])
    }
    assert "features.components.component_features" in results
    assert [name for name, is_defined in results.items() if not is_defined] == []
