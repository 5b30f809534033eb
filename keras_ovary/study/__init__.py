"""A study, its splits, and fitting one fold."""
