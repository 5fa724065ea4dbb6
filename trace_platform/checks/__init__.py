"""What the deployment gate verifies."""
