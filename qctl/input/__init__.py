"""What people type and pipe."""
