"""Decoding outlines and aligning them with their scans."""
