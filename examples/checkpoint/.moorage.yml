# Each attempt starts in a new folder, so the checkpoint is kept on a volume.
# To see it resume, fill the machine with a run of a higher `priority`, or run `moorage requeue patient`.
type: volume
name: checkpoints
backend: local
---
type: task
name: patient
preemptible: true
stop_signal: SIGTERM
stop_grace: 30s
files:
  - estimate.py
volumes:
  - checkpoints:/workflow/checkpoints
env:
  - STEPS=2000
commands:
  - python estimate.py checkpoints/$MOORAGE_RUN_ID.json
