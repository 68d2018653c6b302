"""One file per command, named for the command.

A command function's docstring is its `--help` text. Typer keeps the line breaks after the first
paragraph, so wrap those lines to fit a terminal of 80 columns.
"""
