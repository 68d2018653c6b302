"""The state that other queue systems keep. `system.py` has the interface of one."""
