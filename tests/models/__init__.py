"""Mixture-of-experts, latent and sparse models, served by the real programs."""
