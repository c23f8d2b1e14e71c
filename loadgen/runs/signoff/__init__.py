"""Plans and runs a sign-off."""
