"""The user's envs: building them, describing their spaces, and stepping them as a batch."""
