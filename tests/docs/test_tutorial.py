import re
import runpy
import shlex
from pathlib import Path

import docx
import pandas as pd
from click.testing import CliRunner
from sklearn.metrics import roc_auc_score

from keras_ovary.cli import main

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")


def extract_blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def test_three_commands_lead_from_a_sheet_to_a_manuscript(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in extract_blocks("python"):
        heading, source = block.split("\n", 1)
        Path(heading.removeprefix("# ")).write_text(source, encoding="utf-8")
    runpy.run_path("practice.py")
    commands = extract_blocks("sh")
    assert len(commands) == 3
    for command in commands:
        result = CliRunner().invoke(main, shlex.split(command)[1:], catch_exceptions=False)
        assert result.exit_code == 0, f"{command}\n{result.output}"

    names = re.findall(r"`([\w/-]+\.(?:csv|html|xlsx|docx|tex))`", PAGE)
    assert "paper/manuscript.docx" in names and all(Path(name).is_file() for name in names)
    text = " ".join(paragraph.text for paragraph in docx.Document("paper/manuscript.docx").paragraphs)
    sheet, predictions = pd.read_excel("clinical.xlsx", dtype=str), pd.read_csv("study/predictions.csv")
    birads_auc = roc_auc_score(sheet["Classification"], sheet["BIRADS"].rank())
    assert f"BI-RADS ≥ 4b had an AUC of {birads_auc:.3f}" in text
    assert f"The AUC was {roc_auc_score(predictions['label'], predictions['p_malignant']):.3f}" in text
    assert "Held-out examples" in text
