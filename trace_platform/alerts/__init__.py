"""Alerts: rules over TraceQL metrics, their evaluation, and telling someone."""
