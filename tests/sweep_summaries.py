"""Reading what `labbook sweep --json` prints."""


def settings_of(summary, *names):
    return [tuple(run["params"][name] for name in names) for run in summary["runs"]]
