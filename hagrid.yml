# Syncs the example connector. Start its fake API with `python -m connectors.facebook.fake_api`, then `hagrid run`.
connector:
  package: connectors.facebook
  base_url: http://127.0.0.1:8765
  auth: {type: bearer, token: demo-token}  # for a real API, read it from the environment instead
processor:
  number_of_parallel_processor: 2
  poll_count: 1000
http:
  timeout: 30
  max_attempts: 4
