"""`gen_ai_spans`: the spans of several GenAI conventions, in one vocabulary."""

from trace_platform.derive.tables.gen_ai.rows import GEN_AI

__all__ = ["GEN_AI"]
