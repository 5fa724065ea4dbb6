"""Evaluating traces: dispatching them to evaluators, and keeping scenarios."""
