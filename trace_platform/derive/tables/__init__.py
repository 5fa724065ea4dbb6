"""One module for each derived table: the function from spans to its rows."""
