"""The same workloads on Callsheet, LangGraph and DBOS. The `on_*` modules each run one trial in their own process."""
