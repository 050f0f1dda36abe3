"""On a process's PYTHONPATH, this moves its wall clock by the seconds in the file $CLOCK_SHIFT."""

import os
import time
from pathlib import Path

_real, _file = time.time, Path(os.environ["CLOCK_SHIFT"])
time.time = lambda: _real() + float(_file.read_text() or 0)
