"""ADK finds the agent in agent.py."""
