"""Holds the finished assets and answers the host."""
