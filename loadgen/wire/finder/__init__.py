"""Works out from a sample reply which keys a profile needs to read replies like it."""
