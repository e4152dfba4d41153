"""Conversations from audit logs and data files, as people really save them."""
