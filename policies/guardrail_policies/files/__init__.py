"""Reading policies and their test cases from files."""
