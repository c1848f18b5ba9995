"""Writes pytorch.json: PyTorch's results and gradients for each function of package nn.

    python pytorch.py > pytorch.json

It needs only the package torch. Each case names a function of package nn and its options, where an option
that is left out is zero in Go and is not passed to PyTorch. The gradients are those of sum(result * weights).
Inputs are multiples of 1/8, so that float32 holds them exactly. All is computed in float64 unless a case has a dtype.
"""

import json
import math

import torch
import torch.nn.functional as F

torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
cases = []


def floats(*shape):
    return torch.randint(-16, 17, shape) / 8


def encoded(x):
    # JSON has no infinity, so null stands for -Inf.
    data = [None if v == -math.inf else float(f"{v:.12g}") for v in x.flatten().tolist()]
    return {"shape": list(x.shape), "data": data, "integers": not x.is_floating_point()}


def case(function, compute, inputs, fixed=None, **options):
    """Adds a case. compute takes the inputs and the fixed operands by name, and may change the fixed ones."""
    fixed = fixed or {}
    inputs = {name: x.clone().requires_grad_() for name, x in inputs.items()}
    operands = {name: encoded(x) for name, x in (inputs | fixed).items()}
    changed = {name: x.clone() for name, x in fixed.items()}
    result = compute(**inputs, **changed)
    weights = floats(*result.shape) if result.dim() else torch.tensor(1.5)
    (result * weights).sum().backward()
    cases.append({
        "function": function, "options": options, "operands": operands, "result": encoded(result), "weights": encoded(weights),
        "gradients": {name: encoded(x.grad) for name, x in inputs.items()},
        "after": {name: encoded(x) for name, x in changed.items() if x.is_floating_point()},
    })


def given(options, **names):
    """Renames the options of package nn to PyTorch's keywords."""
    return {theirs: options[ours] for ours, theirs in names.items() if ours in options}


for a, b in [((2, 3), (2, 3)), ((2, 1, 3), (4, 1)), ((3,), (3, 1)), ((), (2, 2))]:
    case("Add", lambda a, b: a + b, dict(a=floats(*a), b=floats(*b)))
    case("Mul", lambda a, b: a * b, dict(a=floats(*a), b=floats(*b)))
for a, b in [((2, 3), (3, 4)), ((2, 2, 3), (3, 1)), ((2, 1, 2, 3), (3, 3, 2))]:
    case("MatMul", lambda a, b: a @ b, dict(a=floats(*a), b=floats(*b)))
case("Linear", lambda x, w: F.linear(x, w), dict(x=floats(3), w=floats(3, 3)))
case("Linear", lambda x, w, b: F.linear(x, w, b), dict(x=floats(2, 2, 3), w=floats(4, 3), b=floats(4)))
case("Embedding", lambda table, ids: F.embedding(ids, table), dict(table=floats(5, 3)), dict(ids=torch.tensor([[4, 0, 4], [2, 4, 0]])))
for axis, start, length in [(0, 1, 1), (-1, -3, 2), (1, 0, 3)]:
    case("Narrow", lambda x: x.narrow(axis, start, length), dict(x=floats(2, 3, 4)), Axis=axis, Start=start, Length=length)
for axis, parts, part in [(-1, 3, 1), (0, 2, 1)]:
    case("Split", lambda x: x.chunk(parts, axis)[part], dict(x=floats(2, 6)), Axis=axis, Parts=parts, Part=part)

line = dict(x=torch.tensor([-40, -6, -3, -1.5, -0.75, -0.125, 0, 0.125, 0.5, 1, 2.5, 6, 40]))
case("GELU", lambda x: F.gelu(x), line)
case("GELUTanh", lambda x: F.gelu(x, approximate="tanh"), line)
case("SiLU", lambda x: F.silu(x), line)
for low, high in [(0, 6), (-1.5, 0.5), (1, 1)]:  # each bound is among the inputs
    case("Clamp", lambda x: x.clamp(low, high), line, Low=low, High=high)

# Tiny inputs make the default eps count.
case("LayerNorm", lambda x: F.layer_norm(x, (5,)), dict(x=floats(2, 5) / 256))
case("LayerNorm", lambda x, scale, bias: F.layer_norm(x, (5,), scale, bias, 0.25), dict(x=floats(2, 2, 5), scale=floats(5), bias=floats(5)), Eps=0.25)
case("LayerNorm", lambda x, bias: F.layer_norm(x, (5,), None, bias), dict(x=floats(5), bias=floats(5)))
case("RMSNorm", lambda x, scale: F.rms_norm(x, (5,), scale, 0.25), dict(x=floats(2, 2, 5), scale=floats(5)), Eps=0.25)
case("RMSNorm", lambda x: F.rms_norm(x, (5,)), dict(x=floats(2, 5) / 2**26), Dtype="float64")
case("RMSNorm", lambda x: F.rms_norm(x, (5,)), dict(x=floats(2, 5).float() / 2**12), Dtype="float32")

for shape, size, o in [
    ((4, 3), 1 / 256, {}), ((2, 3, 2, 2), 1, dict(Momentum=0.25, Eps=0.5)), ((1, 3, 2), 1, dict(Momentum=1)),
    ((2, 3, 2), 1 / 256, dict(Eval=True)), ((1, 3), 1, dict(Frozen=True, Eps=0.5)),
]:
    def batch_norm(x, mean, variance, scale=None, bias=None):
        training = not o.get("Eval") and not o.get("Frozen")
        return F.batch_norm(x, mean, variance, scale, bias, training, **given(o, Momentum="momentum", Eps="eps"))

    statistics = dict(mean=floats(3) * size, variance=(floats(3).abs() + 0.5) * size**2)
    case("BatchNorm", batch_norm, dict(x=floats(*shape) * size), statistics, **o)
    case("BatchNorm", batch_norm, dict(x=floats(*shape) * size, scale=floats(3), bias=floats(3)), statistics, **o)

for x, w, o in [
    ((2, 2, 4, 3), (3, 2, 3, 2), {}), ((1, 2, 5, 4), (2, 2, 2, 3), dict(Stride=(2, 1), Padding=(1, 2))),
    ((1, 1, 6, 5), (2, 1, 2, 2), dict(Dilation=(3, 2), Stride=(1, 2))), ((2, 4, 3, 3), (6, 2, 2, 2), dict(Groups=2)),
    ((2, 3, 4, 4), (3, 1, 3, 3), dict(Groups=3, Stride=(2, 2), Padding=(1, 1))),
    ((1, 2, 4, 5), (6, 1, 2, 2), dict(Groups=2, Dilation=(1, 2), Padding=(0, 1))),
]:
    def conv2d(x, w, b=None):
        return F.conv2d(x, w, b, **given(o, Stride="stride", Padding="padding", Dilation="dilation", Groups="groups"))

    case("Conv2d", conv2d, dict(x=floats(*x), w=floats(*w)) | (dict(b=floats(w[0])) if o else {}), **o)


def mask_of(*shape):
    return floats(*shape).masked_fill(torch.rand(shape) < 0.3, -math.inf)


hidden_row = mask_of(3, 4)
hidden_row[1] = -math.inf
for queries, keys, mask, o in [
    (3, 4, None, {}), (3, 3, None, dict(Causal=True)), (2, 4, None, dict(Causal=True)), (4, 2, None, dict(Causal=True, Scale=-0.75)),
    (3, 4, mask_of(2, 1, 1, 4), dict(Scale=0.25)), (3, 4, hidden_row, {}), (3, 4, mask_of(4, 3, 4), dict(Causal=True)),
    (2, 3, None, dict(Dropout=0.25, Eval=True)), (2, 3, None, dict(Dropout=1)),
]:
    def attention(q, k, v, mask=None):
        causal = o.get("Causal", False)
        if causal and mask is not None:  # PyTorch takes one or the other
            mask, causal = mask + torch.full((queries, keys), -math.inf).triu(1), False
        dropout = 0 if o.get("Eval") else o.get("Dropout", 0)
        return F.scaled_dot_product_attention(q, k, v, mask, dropout, causal, enable_gqa=True, **given(o, Scale="scale"))

    heads = dict(q=floats(2, 4, queries, 3), k=floats(2, 2, keys, 3), v=floats(2, 2, keys, 2))
    case("Attention", attention, heads, {} if mask is None else dict(mask=mask), **o)

for o in [{}, dict(Causal=True)]:
    def cached_attention(q, k, v, keys, values, at):
        end = int(at) + k.shape[2]
        all_keys, all_values = torch.cat([keys[:, :, :at], k], 2), torch.cat([values[:, :, :at], v], 2)
        keys[:, :, at:end], values[:, :, at:end] = k.detach(), v.detach()
        seen = torch.ones(q.shape[2], end, dtype=torch.bool).tril(int(at)) if o else None
        return F.scaled_dot_product_attention(q, all_keys, all_values, seen, enable_gqa=True)

    cache = dict(keys=floats(1, 2, 6, 3), values=floats(1, 2, 6, 2), at=torch.tensor(3))
    case("Attention", cached_attention, dict(q=floats(1, 4, 2, 3), k=floats(1, 2, 2, 3), v=floats(1, 2, 2, 2)), cache, **o)


def cross_entropy(logits, labels):
    return F.cross_entropy(logits.reshape(-1, logits.shape[-1]), labels.flatten())


for labels in [torch.tensor([4, 0, 2]), torch.tensor([[1, -100, 1], [-100, 4, 3]]), torch.tensor(2)]:
    case("CrossEntropy", cross_entropy, dict(logits=floats(*labels.shape, 5) * 4), dict(labels=labels))
    case("LinearCrossEntropy", lambda x, w, labels: cross_entropy(F.linear(x, w), labels),
         dict(x=floats(*labels.shape, 3), w=floats(5, 3)), dict(labels=labels))
case("CrossEntropy", cross_entropy, dict(logits=torch.tensor([[1, -math.inf, 0.5], [-math.inf, -math.inf, 2]])), dict(labels=torch.tensor([2, 2])))

lines = ",\n".join(json.dumps(c, separators=(",", ":"), allow_nan=False) for c in cases)
print(f'{{"torch":"{torch.__version__}","cases":[\n{lines}\n]}}')
