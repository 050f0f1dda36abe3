"""The configuration: `settings` says what it may hold, and `loading` where it comes from."""
