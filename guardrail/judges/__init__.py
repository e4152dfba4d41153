"""Decoder judges: sealed packets in, votes out."""
