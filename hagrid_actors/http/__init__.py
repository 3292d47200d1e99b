"""HTTP steps: requests, pagination, auth and decoding."""
