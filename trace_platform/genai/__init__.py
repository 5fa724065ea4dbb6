"""Questions about model, agent and tool calls."""
