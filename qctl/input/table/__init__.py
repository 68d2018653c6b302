"""Reads CSV. A file gives the rows that its author meant, or a refusal that names a flag.

Python's `csv` module splits the rows. Only the first rows and the last rows can be in doubt.
"""
