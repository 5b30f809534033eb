"""Clinical columns: reading their cells, and encoding them for a regression."""
