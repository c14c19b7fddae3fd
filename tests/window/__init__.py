"""Sliding layers through real processes: what is pinned, cached and transferred."""
