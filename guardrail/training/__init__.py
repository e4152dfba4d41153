"""Training an encoder. It needs the `train` extra, and nothing else imports it."""
