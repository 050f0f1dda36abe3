"""Programs that some tests need. Without one they skip, unless REQUIRE_TOOLS is set."""

import os
import shutil
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / ".tools"


def tool(*names, only_ours=False):
    folders = [TOOLS / "bin", TOOLS / "node_modules/.bin"]
    path = os.pathsep.join([*map(str, folders), *([] if only_ours else os.get_exec_path())])
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    give_up = pytest.fail if os.environ.get("REQUIRE_TOOLS") else pytest.skip
    return give_up(f"needs {' or '.join(names)}: scripts/tools gets it")
