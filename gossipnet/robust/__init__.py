"""What Byzantine agents send, and rules of mixing that withstand it."""
