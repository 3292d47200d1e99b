"""What a connector is made of. Everything else imports this; it imports nothing else of ours."""
