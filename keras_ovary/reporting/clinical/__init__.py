"""The clinical questions: added value, the comparison at equal sensitivity, subgroups and sample size."""
