"""The encoder: windows of text in, a calibrated probability of harm out."""
