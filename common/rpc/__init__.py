"""The client side of the learner's gRPC services."""
