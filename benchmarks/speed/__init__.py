"""The lines of docs/performance.md, each beside its peers."""
