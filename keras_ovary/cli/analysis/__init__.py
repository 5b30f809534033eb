"""The commands that analyse tables and runs, and read no scan."""
