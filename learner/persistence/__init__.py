"""The run folder, and everything in it that a resume needs."""
