"""Speculative decoding: its reference, the scripts that make its fixtures, and its tests."""
