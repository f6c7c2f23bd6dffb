type: task
name: tune
files:
  - ../train/train.py:train.py
matrix:
  rate: [2e-3, 0.02, 0.10]
  hidden: [8, 24]
max_parallel: 4
env:
  - EPOCHS=8
  - HIDDEN=${{ matrix.hidden }}
commands:
  - echo Learning at a rate of ${{ matrix.rate }}
  - LEARNING_RATE=${{ matrix.rate }} python train.py
