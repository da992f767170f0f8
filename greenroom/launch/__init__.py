"""Starting a learner and supervising actor processes."""
