"""Trains one of the networks of networks.go with PyTorch, and prints what it measured.

Standard input is a line of JSON, and then each variable as little-endian float32s:
the input, the weights in the order of their use, and the targets.
"""

import json
import math
import resource
import sys
import time

import torch
import torch.nn.functional as F


def mlp(h, w):
    for _ in range(2):
        h = F.relu(h @ next(w))
    return h @ next(w)


def convnet(h, w):
    for _ in range(2):
        h = F.max_pool2d(F.relu(F.conv2d(h, next(w), padding=1)), 2)
    return h.flatten(1) @ next(w)


def residual(h, w):
    for _ in range(12):
        h = h + F.relu(h @ next(w))
    return h @ next(w)


def transformer(h, w):
    def norm(x):
        return F.layer_norm(x, [128], next(w).view(-1), next(w).view(-1))

    for _ in range(2):
        x = norm(h)
        q, k, v = ((x @ next(w)).view(-1, 64, 4, 32).transpose(1, 2) for _ in range(3))
        h = h + F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(h.shape) @ next(w)
        h = h + F.gelu(norm(h) @ next(w), approximate="tanh") @ next(w)
    return h @ next(w)


def read(shape):
    raw = bytearray(sys.stdin.buffer.read(4 * math.prod(shape)))
    return torch.frombuffer(raw, dtype=torch.float32).view(shape).clone()


def main():
    job = json.loads(sys.stdin.buffer.readline())
    torch.set_num_threads(job["Threads"])
    network = {f.__name__: f for f in (mlp, convnet, residual, transformer)}[job["Network"]]
    x, *weights, y = map(read, job["Shapes"])
    device = job["Device"]
    torch.backends.cudnn.allow_tf32 = False
    weights = [w.to(device).requires_grad_() for w in weights]
    solver = torch.optim.Adam(weights, fused=True)
    losses, laps = [], []
    for _ in range(job["Warmup"] + job["Steps"]):
        start = time.perf_counter_ns()
        loss = F.mse_loss(F.softmax(network(x.to(device), iter(weights)), dim=-1), y.to(device))
        loss.backward()
        solver.step()
        solver.zero_grad()
        losses.append(loss.item())
        laps.append(time.perf_counter_ns() - start)
    laps = sorted(laps[job["Warmup"]:])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    sample = {"Time": sum(laps) // len(laps), "P99": laps[math.ceil(0.99 * len(laps)) - 1], "PeakRSS": peak}
    json.dump({"Sample": sample, "Losses": losses}, sys.stdout)


main()
