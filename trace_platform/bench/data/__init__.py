"""The spans that a run measures with, and the true answers about them."""
