"""Reading a table: the expression tree, pruning, range reads and each query's budget."""
