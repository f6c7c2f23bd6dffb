type: service
name: hello
port: 8000
files:
  - index.html
commands:
  - python -m http.server $PORT --bind 127.0.0.1
replicas: 1..3
scaling:
  metric: rps
  target: 10
