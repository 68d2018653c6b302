"""Judges the health of queues and of their servers. This package never changes any data.

The `read_` modules build a snapshot, and `verdict.judge` turns the snapshot into findings.
`overview`, `check`, `doctor`, `survey` and `metrics` present those findings and have no rules of
their own, so that all commands agree.

A "figure" is a measurement that a threshold can apply to, such as "pending", "age" or "failed".
A "native" queue is one of qctl's own, and a "foreign" queue belongs to another queue system.
"""
