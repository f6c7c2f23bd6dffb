# Needs a package index. Each job installs into a Python environment of its own.
type: task
name: digits
files:
  - requirements.txt
  - digits.py
commands:
  - pip install --quiet -r requirements.txt
  - python digits.py model.pickle
