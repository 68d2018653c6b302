"""The operations on a queue, as functions of its `Store`. `qctl.Queue` is their public face."""
