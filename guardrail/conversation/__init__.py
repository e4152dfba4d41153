"""Reading a conversation into parts, and writing edits back into it."""
