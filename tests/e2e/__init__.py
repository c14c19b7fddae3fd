"""Tests of the three programs together."""
