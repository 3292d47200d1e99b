"""Walks the DAG of steps, as fast as rate limits and the stages below allow."""
