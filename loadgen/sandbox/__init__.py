"""A simulated model, tools and a reference agent, for the demo and for rehearsals."""
