"""Models that come with the package, each beside the script that trains it."""
