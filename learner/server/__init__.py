"""The learner's sockets: gRPC for control and snapshots, ZMQ for chunks."""
