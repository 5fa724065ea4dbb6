"""A run's report as tables, as a chart, and beside an earlier one."""
