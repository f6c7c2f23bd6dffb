# Needs a package index, and two hosts in a fleet with `placement: cluster`. Add `--gpu 8` to train on GPUs.
type: task
name: together
nodes: 2
files:
  - fit.py
commands:
  - uv pip install --quiet torch numpy
  - processes=$MOORAGE_GPUS_PER_NODE
  - test $processes -gt 0 || processes=1
  - torchrun --nnodes $MOORAGE_NODES_NUM --node-rank $MOORAGE_NODE_RANK --master-addr $MOORAGE_MASTER_NODE_IP
    --nproc-per-node $processes fit.py
