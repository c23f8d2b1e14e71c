"""What every protocol shares: HTTP, server-sent events, JSON-RPC and the `Reply`."""
