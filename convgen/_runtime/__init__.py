"""Saves, loads and calls artifacts. Nothing here needs the compiler."""
