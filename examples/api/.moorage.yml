# Needs a package index.
type: service
name: trend
port: 8000
files:
  - trend.py
commands:
  - uv pip install --quiet fastapi uvicorn
  - uvicorn trend:app --port $PORT # a free one, so that replicas can share a host
probes:
  - {type: http, url: /health, interval: 2s}
