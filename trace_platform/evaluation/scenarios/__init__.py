"""Collections of test cases for evaluations: saving and loading them."""
