"""The Locust side: users, transport and web UI."""
