"""Private servers, for trying things and for tests."""
