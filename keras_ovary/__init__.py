"""Reproduce published tumour studies on your own scans. Research software, not a medical device.

The public names are listed in `__init__.pyi` and load on first use, so importing the package costs nothing.
"""

import os

import lazy_loader

from keras_ovary.install import explain_missing_packages

# TensorFlow's start-up notices read like errors to our users. Real errors still arrive as exceptions.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = explain_missing_packages(_load)
