"""Processes, files, imports and limits of the operating system."""
