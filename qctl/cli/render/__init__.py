"""Formats results for the terminal and as JSON: tables, listings and progress bars."""
