import threading

from hagrid_actors import SinkWriter
from tests.support import PATIENCE


class Recorder(SinkWriter):
    """Notes each hook that is called, then runs the function given for it: `Recorder(commit=hold)`."""

    def __init__(self, **actions):
        self.calls, self.rows, self.threads = [], [], set()
        self._actions = actions
        self._changed = threading.Condition()

    def open(self, namespace, assets):
        self.opened_with = (namespace, set(assets))
        self._note("open")
        return self

    def write(self, asset, batch):
        self.rows += [(asset, row) for row in batch]
        self._note("write")

    def prepare(self):
        self._note("prepare")

    def commit(self):
        self._note("commit")

    def abort(self):
        self._note("abort")

    def await_call(self, hook):
        with self._changed:
            assert self._changed.wait_for(lambda: hook in self.calls, PATIENCE), f"{hook} never came"

    def _note(self, hook):
        with self._changed:
            self.threads.add(threading.get_ident())
            if self.calls[-1:] != [hook] or hook != "write":  # however the batches fall
                self.calls.append(hook)
            self._changed.notify_all()
        if hook in self._actions:
            self._actions[hook]()
