"""A whole labbook backend."""

from pydantic import Field

from labbook.backend import Backend, Run


class Ridge(Backend):
    """Ridge regression by gradient descent, on a synthetic problem with too few samples."""

    alpha: float = Field(1.0, ge=0)
    """Strength of the L2 penalty."""
    steps: int = Field(500, ge=1)
    """Steps of gradient descent."""

    def train(self, run: Run) -> None:
        import numpy as np  # here, so that --help stays fast

        random = np.random.default_rng(self.seed)
        x = random.normal(size=(1050, 40))
        y = x @ random.normal(size=40) / 6 + random.normal(size=1050)
        weights = np.zeros(40)
        for step in run.steps(self.steps):
            error = x[:50] @ weights - y[:50]
            weights -= (x[:50].T @ error / 50 + self.alpha * weights) / (4 + self.alpha)
            run.log(step, loss=np.mean(error**2))
        run.save({"weights": weights})
        run.result(test_error=np.mean((x[50:] @ weights - y[50:]) ** 2))
