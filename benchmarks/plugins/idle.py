"""A backend that computes nothing, so that all its time is labbook's own."""

from labbook.backend import Backend


class Idle(Backend):
    """Logs points, and records one result."""

    points: int = 1

    def train(self, run):
        for step in range(self.points):
            run.log(step, loss=1 / (1 + step))
        run.result(answer=1)
