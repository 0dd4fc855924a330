"""Builds the transform script that spells out a plan's blueprint."""
