"""Bridges connect outside channels to runs, through the same client that users get."""
