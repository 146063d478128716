"""The manual's systemd unit."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

MANUAL = Path(__file__).parents[2] / "docs" / "service-operations.md"


@pytest.mark.slow
def test_systemd_accepts_the_documented_unit(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs Debian's package systemd")
    Path("onceward.service").write_text(re.search("```ini\n(.*?)```", MANUAL.read_text(), re.S)[1])
    Path(".local").mkdir()
    Path(".local/bin").symlink_to(Path(sys.executable).parent)
    environment = {"PATH": os.defpath, "HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    command = ["systemd-analyze", "--user", "verify", "./onceward.service"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    # A misspelt key is only a warning.
    assert (result.returncode, "onceward.service" in result.stderr) == (0, False), result.stderr
