"""The tutorial, word for word: its files are saved and its commands are run, in its order."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"


def test_the_tutorial_has_no_missing_step(csirig, tmp_path):
    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        if language in ("toml", "python"):
            (tmp_path / block.split()[1]).write_text(block, encoding="utf-8")
        for line in block.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line)
            if program == "python":
                subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True)
            else:
                print(csirig(*arguments, cwd=tmp_path).stdout)
    judgement = judge(tmp_path / "first")
    assert judgement.line.startswith("Complete: 441 samples")
    assert judgement.counts.retaken, "the slip that the tutorial promises"
    with open_dataset(tmp_path / "release") as export:
        assert len(export) == 441
    for name in ("power.png", "first/report.html", "release/README.md", "release/load_csi.py"):
        assert (tmp_path / name).exists()
