import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import greenroom
from docs import settings_tables
from support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == settings_tables.page(), "run: python -m docs.settings_tables"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_algorithm_on_the_extending_page_learns(tmp_path):
    (tmp_path / "reinforce.py").write_text(
        re.search(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)[1]
    )
    run = greenroom.train(
        "CartPole-v1", "reinforce.py:Reinforce", learning_rate=0.01, stop_at_return=200, deterministic=True, seed=1
    )
    assert run.summary["final_return"] >= 200


@pytest.mark.slow
def test_the_tutorial_works_as_written(tmp_path):
    output, path = "", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for language, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL):
        if language == "python":
            (tmp_path / text.split()[1]).write_text(text)
        else:
            done = subprocess.run(
                ["bash", "-ec", text], env=os.environ | {"PATH": path}, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            output += done.stdout
    assert "none found" in output
    assert float(re.search(r"Mean return (\S+)", output)[1]) > -10
    assert (tmp_path / "rail.png").exists()
    assert "At the target: True" in output
