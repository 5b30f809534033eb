"""Schedules, the training loop and its caches. Some modules import Keras."""
