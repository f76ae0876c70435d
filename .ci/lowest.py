"""Print each minimum that pyproject.toml declares for users as an exact pin."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
lines = list(project["dependencies"])
for name, extra in project["optional-dependencies"].items():
    if name not in ("dev", "test"):
        lines += extra
for line in lines:
    print(line.replace(">=", "=="))
