"""The manuscript: its content, and one writer for each format."""
