"""Fits one linear model to data that is spread over all processes, by averaging their gradients."""

import os

import torch
from torch import distributed


def main() -> None:
    on_gpu = torch.cuda.is_available()
    torch.set_default_device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    distributed.init_process_group("nccl" if on_gpu else "gloo")
    rank, processes = distributed.get_rank(), distributed.get_world_size()

    torch.manual_seed(rank)  # each has samples of its own
    inputs = torch.randn(1000, 3)
    targets = inputs @ torch.tensor([2.0, -3.0, 0.5]) + torch.randn(1000)
    weights = torch.zeros(3, requires_grad=True)
    for _ in range(50):
        loss = (inputs @ weights - targets).square().mean()
        (gradient,) = torch.autograd.grad(loss, weights)
        distributed.all_reduce(gradient)  # what DistributedDataParallel does for each layer of a network
        with torch.no_grad():
            weights -= 0.1 * gradient / processes

    print(f"Rank {rank} of {processes} learnt", *(f"{weight:.4f}" for weight in weights.tolist()))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
