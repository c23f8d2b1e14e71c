"""The `target` of a profile: what is put under load, and how it is spoken to."""
