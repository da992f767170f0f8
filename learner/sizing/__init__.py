"""Estimating a run's memory before anything large is allocated, and refusing a run that cannot fit."""
