"""The ways in: the command line and the files that it reads."""
