"""Envs, rigs and process handling that tests share."""
