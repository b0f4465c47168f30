"""A job that goes on in the background for as long as the faults do."""

import threading


class Repeating(threading.Thread):
    def __init__(self, step, pause_seconds):
        super().__init__(daemon=True)
        self._step = step
        self._pause_seconds = pause_seconds
        self._stopping = threading.Event()
        self._failure = None

    def run(self):
        try:
            while not self._stopping.wait(self._pause_seconds):
                self._step()
        except Exception as error:
            self._failure = error

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self.join()
        if self._failure:
            raise self._failure
