"""Algorithms and their maths. They know nothing of sockets, stores or environments."""
