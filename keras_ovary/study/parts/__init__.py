"""The built-in parts, one module each."""
