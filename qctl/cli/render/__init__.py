"""Tables, listings and progress bars."""
