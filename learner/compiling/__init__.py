"""Running an algorithm's whole update as one captured graph: compiled on a CPU, and replayed on a GPU."""
