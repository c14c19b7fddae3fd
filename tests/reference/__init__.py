"""transformers as the reference. Everything here needs PyTorch."""
