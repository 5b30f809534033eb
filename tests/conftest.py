import shutil
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import settings

import keras_ovary as ko
from keras_ovary.cli import main
from keras_ovary.study.phantoms import write_phantoms

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
SLOW_DIRECTORIES = ("recipes", "runs", "exporting")


def pytest_collection_modifyitems(items):
    """Slow files start first, so that the workers finish together."""
    items.sort(key=lambda item: item.path.parent.name not in SLOW_DIRECTORIES)
    items.sort(key=lambda item: item.path.name != "test_recipes.py")


@pytest.fixture(scope="session")
def shared():
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("needs the public data and reference values in ../shared")
    return directory


@pytest.fixture(scope="session")
def cli():
    """Run a command in this process; the result has exit_code, stdout and stderr."""
    return lambda *arguments: CliRunner().invoke(main, [str(item) for item in arguments], catch_exceptions=False)


@pytest.fixture(scope="session")
def tiny_recipe():
    return Path(__file__).with_name("tiny_recipe.py")


@pytest.fixture(scope="session")
def phantom_table(tmp_path_factory):
    return write_phantoms("breast", tmp_path_factory.mktemp("phantoms"), patients=24, seed=3)


@pytest.fixture(scope="session")
def edited_table(phantom_table, tmp_path_factory):
    """Copy the phantoms, and let a function change their table."""

    def edit(change):
        directory = shutil.copytree(phantom_table.parent, tmp_path_factory.mktemp("edited") / "scans")
        table = pd.read_csv(phantom_table, dtype=str, keep_default_na=False)
        change(table, directory)
        table.to_csv(directory / "cohort.csv", index=False)
        return directory / "cohort.csv"

    return edit


@pytest.fixture(scope="session")
def tiny_run(tiny_recipe, phantom_table, tmp_path_factory):
    out = tmp_path_factory.mktemp("tiny") / "run"
    return ko.run(tiny_recipe, phantom_table, out=out, profile="smoke", compare=["expert"])
