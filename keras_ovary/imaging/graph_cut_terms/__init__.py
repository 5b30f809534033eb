"""The seeds, candidate regions and cost terms of the graph cut."""
