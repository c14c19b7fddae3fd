"""Runs Baton's real programs for the tests."""

from harness.cluster import Cluster
from harness.environment import BIN, DEVICE, FIXTURES, ROOT, free_port, is_running, wait_until

__all__ = ["BIN", "DEVICE", "FIXTURES", "ROOT", "Cluster", "free_port", "is_running", "wait_until"]
