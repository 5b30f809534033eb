"""Results formatted for a terminal."""
