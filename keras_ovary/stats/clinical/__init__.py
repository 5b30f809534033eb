"""Clinical risk models and patient characteristics."""
