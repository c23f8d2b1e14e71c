"""The users' HTTP client: two transports, connections and bearer tokens."""
