"""The public methods, written once as coroutines. `qctl.aio` and `qctl.blocking` export them."""
