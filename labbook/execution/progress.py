"""How runs tell whoever is watching what they are doing."""

from labbook.registry.records import RunRecord, Status


class ProgressListener:
    """Ignores everything; the command line's views and the worker's pipe override it."""

    def begin(self, runs: list[RunRecord], finished: int) -> None:
        """These runs are next; so many others of their sweep need nothing."""

    def progress(self, run_id: str, stage: str, done: int, total: int) -> None:
        """A stage has begun (0 of 0), or a loop in it has come so far."""

    def say(self, run_id: str, message: str) -> None:
        """Something that the user should read; the id is empty if it concerns no one run."""

    def printed(self, text: str) -> None:
        """What a backend in a worker wrote to the terminal."""

    def ended(self, run_id: str, status: str) -> None:
        """No more will happen to this run for now."""


class StatusKeeper(ProgressListener):
    """Passes everything on, and remembers how each run that was worked on ended."""

    def __init__(self, listener: ProgressListener | None) -> None:
        self._listener = listener or ProgressListener()
        self.statuses: dict[str, str] = {}

    def begin(self, runs: list[RunRecord], finished: int) -> None:
        self._listener.begin(runs, finished)

    def progress(self, run_id: str, stage: str, done: int, total: int) -> None:
        self._listener.progress(run_id, stage, done, total)

    def say(self, run_id: str, message: str) -> None:
        self._listener.say(run_id, message)

    def printed(self, text: str) -> None:
        self._listener.printed(text)

    def ended(self, run_id: str, status: str) -> None:
        if self.statuses.get(run_id) != Status.FAILED:  # a later pass must not hide a failure
            self.statuses[run_id] = status
        self._listener.ended(run_id, status)
