import subprocess
import sys

import pytest

RECIPE = """
from dataclasses import dataclass
from keras_ovary.data.fingerprint import compute_fingerprint

GAIN = 2

def scale(value):
    return GAIN * value

@dataclass(frozen=True)
class Part:
    function: object
    names: frozenset = frozenset("abcdef")

    def fit_fold(self):
        return [scale(index) for index in range(3)]

print(compute_fingerprint(Part(lambda value: value + 1)))
"""


def get_fingerprint(source):
    return subprocess.run([sys.executable, "-c", source], check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def original():
    return get_fingerprint(RECIPE)


def test_fingerprint_ignores_process_and_comments(original):
    assert get_fingerprint(f"# A comment.\n{RECIPE}") == original


@pytest.mark.parametrize(
    ("old", "new"), [("GAIN = 2", "GAIN = 3"), ("value + 1", "value - 1"), ("range(3)", "range(4)")]
)
def test_fingerprint_covers_user_code_and_its_globals(original, old, new):
    assert get_fingerprint(RECIPE.replace(old, new)) != original
