"""The model behind `topic` and `off_topic` rules. It is loaded only if a rule needs it."""
