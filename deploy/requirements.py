"""Print the dependencies in pyproject.toml, with those of the extras in the argument, such as `box2d,mujoco`."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
print(*project["dependencies"], sep="\n")
for extra in sys.argv[1].replace(",", " ").split():
    if extra not in project["optional-dependencies"]:
        sys.exit(f"There is no extra {extra!r}. There are: {', '.join(project['optional-dependencies'])}.")
    print(*project["optional-dependencies"][extra], sep="\n")
