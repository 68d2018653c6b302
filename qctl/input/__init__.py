"""Parses user input: durations, times, rates, thresholds, and files of lines, JSON or CSV."""
