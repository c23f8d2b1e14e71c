"""What surrounds a conversation: the account that has it, and the state before and after."""
