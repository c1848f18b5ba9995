"""Runs one of the programs of arrays_programs.go with NumPy, and prints what it measured.

Standard input is a line of JSON, and then each input as little-endian float32s.
"""

import json
import math
import resource
import sys
import time

import numpy as np


def k_means(x, centres):
    distances = (centres**2).sum(1) - 2 * (x @ centres.T)
    labels = distances.argmin(1)
    loss = float(distances.min(1).sum()) + float((x**2).sum())

    members = np.zeros(distances.shape, np.float32)
    members[np.arange(len(x)), labels] = 1
    counts = np.maximum(members.sum(0), 1)
    centres[:] = members.T @ x / counts[:, None]
    return loss / len(x)


def mlp(h, y, *parameters):
    rate = 0.01
    layers = list(zip(parameters[::2], parameters[1::2]))

    activations = []
    for i, (w, b) in enumerate(layers):
        if i > 0:
            h = np.maximum(h, 0)
        activations.append(h)
        h = h @ w + b
    h = h - h.max(1, keepdims=True)
    log_p = h - np.log(np.exp(h).sum(1, keepdims=True))
    loss = -float((y * log_p).sum()) / len(y)

    grad = (np.exp(log_p) - y) / len(y)
    for i, (w, b) in reversed(list(enumerate(layers))):
        grad_w, grad_b = activations[i].T @ grad, grad.sum(0)
        if i > 0:
            grad = (grad @ w.T) * (activations[i] > 0)
        w -= rate * grad_w
        b -= rate * grad_b
    return loss


def read(shape):
    array = np.empty(shape, "<f4")
    sys.stdin.buffer.readinto(array)
    return array


def peak_rss():
    if sys.platform == "linux":  # where getrusage would count the parent's peak too
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM:"))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main():
    job = json.loads(sys.stdin.buffer.readline())
    step = {f.__name__: f for f in (k_means, mlp)}[job["Function"]]
    inputs = [read(shape) for shape in job["Shapes"]]
    losses, laps = [], []
    for _ in range(job["Warmup"] + job["Steps"]):
        start = time.perf_counter_ns()
        losses.append(step(*inputs))
        laps.append(time.perf_counter_ns() - start)
    laps = sorted(laps[job["Warmup"]:])
    sample = {"Time": sum(laps) // len(laps), "P99": laps[math.ceil(0.99 * len(laps)) - 1], "PeakRSS": peak_rss()}
    json.dump({"Sample": sample, "Losses": losses}, sys.stdout)


main()
