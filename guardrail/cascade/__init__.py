"""One check: the rules, the encoder, the judges and the decision."""
