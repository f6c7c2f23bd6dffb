# Needs a package index. Get in with `moorage exec desk`, `ssh desk`, or the link to VS Code in `moorage get desk`.
type: dev-environment
name: desk
ide: vscode
files:
  - ../train/train.py:train.py
init:
  - uv pip install ipython
inactivity_duration: 1h
