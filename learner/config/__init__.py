"""From the user's settings to a checked plan for the run."""
