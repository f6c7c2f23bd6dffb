# Needs a package index, and port 8888 free on the host. Open the link with a token that Jupyter prints.
type: volume
name: notebooks # so that they outlive the run
backend: local
---
type: task
name: jupyter
ports: [8888]
volumes:
  - notebooks:/workflow/notebooks
max_duration: 8h
commands:
  - uv pip install --quiet jupyterlab
  - cd notebooks
  - jupyter lab --no-browser --allow-root --ip 127.0.0.1 --port 8888 --port-retries 0
