"""Every page of the console."""

from callsheet.server.console import approvals, entrance, flows, operations, run, runs, steering

ROUTERS = [
    runs.router,
    run.router,
    steering.router,
    approvals.router,
    flows.router,
    operations.router,
    entrance.router,
    entrance.root,
]
