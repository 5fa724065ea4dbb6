"""The outbox for evaluators. What is pending is never stored: it is worked out by each poll."""
