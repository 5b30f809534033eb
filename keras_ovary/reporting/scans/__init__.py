"""Pages that show scans."""
