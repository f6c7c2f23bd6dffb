type: volume
name: checkpoints
backend: local
