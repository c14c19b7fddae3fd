"""Gemma-4's language model and its assistant, served by the real programs."""
