"""Parsers for the tables that individual commands read."""
