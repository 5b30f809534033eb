"""The application behind `annotate`."""
