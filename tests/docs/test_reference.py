"""Every public name has a docstring whose examples run."""

import dataclasses
import doctest
import inspect

import numpy as np
import pandas as pd
import pytest

import keras_ovary as ko

NAMES = [name for name in ko.__all__ if inspect.isclass(getattr(ko, name)) or inspect.isfunction(getattr(ko, name))]


@pytest.mark.parametrize("name", NAMES)
def test_docstring_names_parameters_and_its_examples_pass(name, tmp_path, monkeypatch):
    public = getattr(ko, name)
    docstring = inspect.cleandoc(public.__doc__)
    if inspect.isfunction(public) or (dataclasses.is_dataclass(public) and "Attributes\n" not in docstring):
        assert [parameter for parameter in inspect.signature(public).parameters if parameter not in docstring] == []
    monkeypatch.chdir(tmp_path)
    names = {"ko": ko, "np": np, "pd": pd, "__name__": __name__}
    examples = doctest.DocTestParser().get_doctest(docstring, names, name, None, None)
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(examples)
    assert results.failed == 0
    assert examples.examples
