"""The model APIs: Chat Completions, Responses and Messages, as client and as server."""
