"""Fitting a stored model to a new site. It runs no network and imports no Keras."""
