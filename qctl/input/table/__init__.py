"""Reads CSV files, and turns each row into a JSON object.

Real files have titles, rows of units and totals around their data. Where a file can be read in two
ways, qctl does not guess: it raises an error that names the flag that decides. Only the first and
the last rows of a file are checked for this. Python's `csv` module splits the rows into cells.

- `options` has the flags.
- `source` supplies the lines.
- `layout` finds the separator and the header.
- `rows` has the heuristics that tell data from a header or a footer.
- `reader` uses all of these to produce the records.
"""
