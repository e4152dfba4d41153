"""Classifiers that are not in one of our model folders."""
