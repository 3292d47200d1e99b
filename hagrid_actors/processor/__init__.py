"""Builds and joins assets."""
