"""The cost of lookups, searches and dashboards: on a scratch lake, and on the live one."""
