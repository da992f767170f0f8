"""DreamerV3 (Hafner et al., 2023): an actor and a critic that learn inside a learned model of the env."""
