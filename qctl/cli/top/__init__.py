"""The full-screen view. Only `qctl top` imports it, and with it Textual."""
