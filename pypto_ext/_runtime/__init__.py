"""Building and loading the native code, and PyTorch's private names."""
