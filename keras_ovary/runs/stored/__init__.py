"""Reading the stored files of a run or a validation, for a new report."""
