"""Tables, scans and masks, and the checks on them."""
