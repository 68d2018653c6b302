"""The state that other queue systems keep."""
