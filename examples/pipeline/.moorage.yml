# `moorage apply` submits all of this at once. Add `-e FAIL=2` to see the other branch taken.
type: volume
name: shards
backend: local
---
type: task
name: count
array: 4
volumes: [shards:/workflow/shards]
commands:
  - test "$FAIL" != ${{ matrix.index }}
  - seq $((${{ matrix.index }} * 100 + 1)) $((${{ matrix.index }} * 100 + 100)) > shards/${{ matrix.index }}.txt
---
type: task
name: total
depends_on: count
volumes: [shards:/workflow/shards]
commands:
  - cat shards/*.txt | python -c 'import sys; print("The total is", sum(map(int, sys.stdin)))'
---
type: task
name: alert
depends_on: {run: count, on: failure}
commands:
  - echo A shard has failed.
