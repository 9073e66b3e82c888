"""Counts steps, saves on SIGUSR1, and resumes from the highest save. A file in FOLDER/.. steers it."""

import os
import signal
import sys
import time
from pathlib import Path

folder, asked = Path(sys.argv[1]), []
signal.signal(signal.SIGUSR1, lambda *_: asked.append(True))
step = max((int(done.parent.name.removeprefix("step-")) for done in folder.glob("step-*/DONE")), default=0)
with (folder.parent / "starts").open("a") as starts:
    print(step, os.environ.get("SPAREPLAN_SITE"), file=starts)
if (folder.parent / "crash").exists():
    sys.exit(7)
if (folder.parent / "save-once").exists():
    asked.append(True)
while True:
    time.sleep(0.05)
    step += 1
    print(f"step {step} done", flush=True)
    if asked and not (folder.parent / "deaf").exists():
        asked.clear()
        (folder / f"step-{step}").mkdir(exist_ok=True)
        (folder / f"step-{step}" / "state").write_text(str(step))
        (folder / f"step-{step}" / "DONE").touch()
