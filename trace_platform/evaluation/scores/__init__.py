"""Scores: saving and correcting them, their statistics, and finding traces by them."""
