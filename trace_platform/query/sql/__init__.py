"""Users' SQL.

DataFusion plans and computes in a worker process, which can be killed. It has no access to the
lake: it asks this process for rows, which come through the counted and cached reader.
"""
