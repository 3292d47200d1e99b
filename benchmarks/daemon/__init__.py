"""What a long-lived host relies on."""
