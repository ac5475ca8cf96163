"""Fits the constants of gir's time model to measured kernels. See docs/reference/prediction.md."""
