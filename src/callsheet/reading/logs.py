"""The log records that are kept with a task."""

import json

from callsheet.reading.views import LogView
from callsheet.store.logs import LogStore

MOST_SHOWN = 2000


def logs_of(store: LogStore, run: str, path: str, until: int) -> list[LogView]:
    return [LogView(*json.loads(entry)) for entry in store.newest(run, path, until, MOST_SHOWN)]
