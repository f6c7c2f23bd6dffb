type: fleet
name: rented
nodes: 0..2
resources:
  gpu: 24GB..
idle_duration: 10m
