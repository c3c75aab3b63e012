"""Levels that are refitted at every point: absorbed factors and indexed parameters."""
