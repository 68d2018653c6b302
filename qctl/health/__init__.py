"""One verdict on a queue's health. Changes nothing.

The `read_` modules fill a `snapshot`, and `verdict.judge` turns that into findings. `overview`,
`check`, `doctor`, `survey` and `metrics` present those findings, and have no rules of their own.
"""
