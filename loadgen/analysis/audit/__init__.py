"""What an audit's stages show of how the agent meets each failure."""
