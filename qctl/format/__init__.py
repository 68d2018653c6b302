"""What is stored, and the checks on what may be. Nothing here talks to Redis."""
