type: service
name: web
port: 8000
commands:
  - python -m http.server $PORT --bind 127.0.0.1
replicas: 1..2
scaling: {metric: rps, target: 10}
