"""Scans in, tables and masks out. Never imports Keras."""
