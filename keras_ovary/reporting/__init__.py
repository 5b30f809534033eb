"""Reports, model cards and manuscripts, made from tables alone."""
