"""The run directory, fingerprints, jobs, resuming and clusters."""
