"""The operations behind the `qctl utopia` commands."""
