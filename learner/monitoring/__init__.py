"""Metrics, rates and log messages."""
