"""The JSON form of a pipeline, and its migration from earlier formats."""
