type: task
name: search
matrix:
  rate: [0.001, 0.01, 0.1]
  batch: [32, 64]
max_parallel: 2
commands:
  - echo "rate {{ '${{ matrix.rate }}' }}, batch {{ '${{ matrix.batch }}' }}"
