"""One file a group of commands. Each parses, calls the library and renders."""
