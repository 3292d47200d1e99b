import threading

PATIENCE = 20
"""Seconds to wait for what must happen. Only a broken run waits this long."""


def causes(sync):
    """Every failure of a sync, as text: step, parent, URL and cause."""
    return "\n".join(map(str, sync.report.failures))


def hagrid_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("hagrid")]
