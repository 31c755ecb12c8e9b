"""Types and helpers that every other layer shares."""
