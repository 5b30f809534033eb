"""Turning a stored model into files for other devices, and proving that they still give its results."""
