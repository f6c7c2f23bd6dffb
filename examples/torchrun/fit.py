"""Fits a network to a sine wave. Each process sees only its own stretch, so the whole is learnt only together."""

import math
import os

import torch
from torch import distributed, nn

STEPS = 300


def main() -> None:
    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if on_gpu else "gloo")
    rank, processes = distributed.get_rank(), distributed.get_world_size()

    wave = torch.linspace(-math.pi, math.pi, 1024, device=device).unsqueeze(1)
    stretch = wave.tensor_split(processes)[rank]
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1)).to(device)
    shared = nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.Adam(shared.parameters(), lr=0.02)
    for _ in range(STEPS):
        optimizer.zero_grad()
        nn.functional.mse_loss(shared(stretch), stretch.sin()).backward()  # averages the gradients of all processes
        optimizer.step()

    error = nn.functional.mse_loss(network(wave), wave.sin()).item()
    print(f"Rank {rank} of {processes}: the error on the whole wave is {error:.5f}")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
