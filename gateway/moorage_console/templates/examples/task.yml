type: task
name: hello
commands:
  - for step in $(seq 30); do echo "step $step"; sleep 1; done
# resources:
#   gpu: 24GB..
