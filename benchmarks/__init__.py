"""Benchmarks. Each module is a command, `python -m benchmarks.NAME`, that carries on where it last stopped."""
