"""What actors and the learner both need: spaces, chunks, snapshots, networks and policies."""
