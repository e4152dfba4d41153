"""Model folders of format version 2: a quick tier reads everything, a deep one the doubtful."""
