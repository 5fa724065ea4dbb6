"""The upkeep of tables. `runner` lists the tasks, and each runs under a lease."""
