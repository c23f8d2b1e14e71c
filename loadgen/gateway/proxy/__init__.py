"""The path of one request through the gateway, from listener to upstream."""
