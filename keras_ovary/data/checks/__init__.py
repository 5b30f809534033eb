"""Finding a cohort's errors, duplicates and shortcuts."""
