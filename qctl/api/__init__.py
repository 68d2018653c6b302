"""The public methods, written once as coroutines.

`qctl.aio` exports these classes unchanged, and `qctl.blocking` wraps them in blocking methods.
"""
