"""Images through the router, prefill and decode."""
