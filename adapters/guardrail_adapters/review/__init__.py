"""Looking through the decisions of an audit log, and calling them right or wrong."""
