"""Each API's requests, responses and streams, parsed in one place."""
