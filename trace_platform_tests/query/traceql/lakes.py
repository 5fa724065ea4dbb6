from trace_platform.maintenance.runner import TaskOptions, run_tasks


def maintain(lake):
    for task in ("derive", "compact", "cluster", "all"):
        list(run_tasks(lake, task, options=TaskOptions(thorough=True)))
