# Apply it twice: each run goes on from what the last one wrote. `moorage volume delete primes` starts afresh.
type: volume
name: primes
backend: local
---
type: task
name: more-primes
files:
  - primes.py
volumes:
  - primes:/workflow/data
commands:
  - python primes.py data/primes.txt
