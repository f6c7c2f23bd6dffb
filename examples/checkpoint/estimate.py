"""Estimates pi by throwing darts. It saves its state when it is told to stop, and goes on from there."""

import json
import os
import random
import signal
import sys
import threading
from pathlib import Path

STEPS = int(os.environ.get("STEPS", "2000"))
DARTS = 100_000

checkpoint = Path(sys.argv[1])
# The handler only takes note, so that a step is never saved half done.
told_to_stop = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())

step, hits = json.loads(checkpoint.read_text()) if checkpoint.exists() else (0, 0)
print(f"Resuming from step {step}" if step else "Starting afresh", flush=True)
while step < STEPS:
    chance = random.Random(step)
    hits += sum(chance.random() ** 2 + chance.random() ** 2 < 1 for _ in range(DARTS))
    step += 1
    if step % 100 == 1 or step == STEPS:
        print(f"step {step}: pi is about {4 * hits / (step * DARTS):.6f}", flush=True)
    if told_to_stop.is_set():
        draft = checkpoint.with_suffix(".draft")
        draft.write_text(json.dumps([step, hits]))
        draft.replace(checkpoint)  # a kill at the end of the grace leaves the earlier one whole
        print(f"Saved step {step}", flush=True)
        sys.exit(128 + signal.SIGTERM)
checkpoint.unlink(missing_ok=True)
