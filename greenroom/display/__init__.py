"""Showing a run: the live panel, log lines and plots."""
