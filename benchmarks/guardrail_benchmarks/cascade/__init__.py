"""How accuracy and cost change as more checks go to judges."""
