"""The command line. A command parses, calls the library and renders."""
