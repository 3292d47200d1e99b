"""The sinks that come with Hagrid."""
