"""Makes model files in their published layouts, with random weights, and records what PyTorch computes from each.

    peers.py real FOLDER          the models at their real sizes, and their exports for onnxruntime
    peers.py tiny FOLDER          the small ones in ../testdata
    peers.py start FILE THREADS   prints the time and memory that onnxruntime takes to its first token

FOLDER/MODEL/LAYOUT holds the weights and a config.json. FOLDER/MODEL/answers.safetensors holds the inputs, and the
output for each layout under that layout's name. FOLDER/MODEL/LAYOUT.onnx holds that layout's weights in float32.
Nothing is downloaded.
"""

import json
import os
import struct
import sys
import time
import warnings
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

import numpy

if sys.argv[1] != "start":  # which measures its own process
    import torch
    import torch.nn.functional as F
    import torchvision
    import transformers
    from huggingface_hub import save_torch_state_dict
    from safetensors.torch import load_file, save_file


def add_noise(net):
    """Makes every bias, scale and statistic differ, since zeros and ones would hide mistakes."""
    for name, t in net.state_dict().items():
        if name.endswith("running_var"):
            t *= torch.exp(0.1 * torch.randn_like(t))
        elif t.ndim == 1 and t.is_floating_point():
            t += 0.1 * torch.randn_like(t)


def misalign(file):
    """Pads a file's header so that no float is aligned, as in the published GPT-2, whose data start at byte 14,291."""
    raw = file.read_bytes()
    (length,) = struct.unpack("<Q", raw[:8])
    with file.open("wb") as f:
        f.write(struct.pack("<Q", length + 3) + raw[8 : 8 + length] + b"   ")
        f.write(memoryview(raw)[8 + length :])


def write_layouts(folder, state, config, unaligned=False):
    """Writes state in each layout, and returns their folders."""
    size = sum(t.nbytes for t in state.values())
    layouts = ["float32", "float16", "bfloat16", "sharded"] + ["unaligned"] * unaligned
    for layout in layouts:
        dtype = getattr(torch, layout, torch.float32)
        stored = {name: t.to(dtype) if t.is_floating_point() else t for name, t in state.items()}
        (folder / layout).mkdir(parents=True, exist_ok=True)
        save_torch_state_dict(stored, folder / layout, max_shard_size=size * 3 // 5 if layout == "sharded" else size * 2)
        (folder / layout / "config.json").write_text(json.dumps(config) + "\n")
    if unaligned:
        misalign(folder / "unaligned" / "model.safetensors")
    return [folder / layout for layout in layouts]


def pretrained(kind, folder):
    net, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"], report
    return net.eval()


def make_minilm(folder, tiny):
    config = dict(model_type="bert", hidden_act="gelu", layer_norm_eps=1e-12, type_vocab_size=2, vocab_size=30522,
                  max_position_embeddings=512, num_hidden_layers=6, num_attention_heads=12, hidden_size=384,
                  intermediate_size=1536)
    if tiny:
        config.update(vocab_size=30, max_position_embeddings=16, num_hidden_layers=3, num_attention_heads=3, hidden_size=12,
                      intermediate_size=20, initializer_range=0.3)
    net = transformers.BertModel(transformers.BertConfig(**config))
    add_noise(net)
    positions = torch.arange(config["max_position_embeddings"])[None]
    layouts = write_layouts(folder, net.state_dict() | {"embeddings.position_ids": positions}, config)

    length = 12 if tiny else 64
    mask = (torch.arange(length) < torch.tensor([[length], [length // 2], [3]])).float()
    ids = torch.randint(1, config["vocab_size"], mask.shape) * mask.long()
    labels = torch.randint(config["hidden_size"], mask.shape).masked_fill(mask == 0, -100)
    answers = {"ids": ids, "mask": mask, "labels": labels}
    for layout in layouts:
        net = pretrained(transformers.BertModel, layout)
        answers[layout.name] = net(ids, mask).last_hidden_state
        answers[layout.name + ".losses"] = fine_tune(net, ids, mask, labels, 1e-2 if tiny else 1e-4)
    answers["rate"] = torch.tensor([1e-2 if tiny else 1e-4])

    # Sentence i is the first i + 1 ids of row i. Its vector is the mean of its tokens' states, computed with no padding.
    net = pretrained(transformers.BertModel, layouts[0])
    answers["sentences"] = torch.randint(1, config["vocab_size"], (length, length))
    states = (net(row[None, : i + 1]).last_hidden_state for i, row in enumerate(answers["sentences"]))
    answers["vectors"] = torch.cat([state.mean(1) for state in states])
    return answers


def fine_tune(net, ids, mask, labels, rate):
    """Trains the last two layers with Adam and no dropout, taking each token's state as its logits. Returns the losses."""
    net.requires_grad_(False)
    last = net.encoder.layer[-2:].requires_grad_()
    solver = torch.optim.Adam(last.parameters(), rate)
    losses = []
    for _ in range(8):
        with torch.enable_grad():
            loss = F.cross_entropy(net(ids, mask).last_hidden_state.flatten(0, 1), labels.flatten())
        solver.zero_grad()
        loss.backward()
        solver.step()
        losses.append(loss.item())
    return torch.tensor(losses)


def make_gpt2(folder, tiny):
    config = dict(model_type="gpt2", activation_function="gelu_new", layer_norm_epsilon=1e-5, vocab_size=50257,
                  n_positions=1024, n_layer=12, n_head=12, n_embd=768)
    if tiny:
        config.update(vocab_size=30, n_positions=12, n_layer=2, n_head=2, n_embd=10, initializer_range=0.4,
                      bos_token_id=0, eos_token_id=0)
    net = transformers.GPT2Model(transformers.GPT2Config(**config))
    add_noise(net)
    most = config["n_positions"]
    masks = {f"h.{i}.attn.bias": torch.ones(1, 1, most, most).tril() for i in range(config["n_layer"])}
    layouts = write_layouts(folder, net.state_dict() | masks, config, unaligned=True)

    # The outputs are the logits after each of the last 8 ids. "first" is those after the first id alone, which start.go also uses.
    ids = torch.randint(config["vocab_size"], (1, 12 if tiny else 135))
    ids[0, 0] = 1
    answers = {"ids": ids}
    for layout in layouts:
        net = pretrained(transformers.GPT2LMHeadModel, layout)
        logits = net(ids).logits[0]
        answers[layout.name] = logits[-8:].clone()
        answers[layout.name + ".first"] = logits[:1].clone()
    return answers


def export(module, inputs, axes, file):
    """Writes a module for onnxruntime. inputs are examples by name, and axes names those of their axes that may vary."""
    warnings.simplefilter("ignore", DeprecationWarning)  # of this exporter
    torch.onnx.export(module.eval(), tuple(inputs.values()), file, input_names=list(inputs), dynamic_axes=axes,
                      opset_version=17, dynamo=False)


def fuse(file, config):
    """Rewrites a file with onnxruntime's optimiser of transformers, and returns how many of each fused operator it then has."""
    from onnxruntime.transformers.optimizer import optimize_model

    # A session does the other optimisations, for its own processor.
    fused = optimize_model(str(file), config.model_type, config.num_attention_heads, config.hidden_size, opt_level=0)
    fused.save_model_to_file(str(file))
    return fused.get_fused_operator_statistics()


def export_minilm(folder, file):
    """Writes MiniLM, from ids and a mask to the last states, in the form whose attention onnxruntime can fuse."""
    net = pretrained(transformers.BertModel, folder)
    heads, width = net.config.num_attention_heads, net.config.hidden_size // net.config.num_attention_heads

    class States(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = net

        def forward(self, ids, mask):
            hidden = (1.0 - mask[:, None, None, :].float()) * -10000.0
            e = net.embeddings
            h = e.word_embeddings(ids) + e.token_type_embeddings.weight[0] + e.position_embeddings.weight[: ids.shape[1]]
            h = e.LayerNorm(h)
            for layer in net.encoder.layer:
                a = layer.attention.self
                q, k, v = (f(h) for f in (a.query, a.key, a.value))
                q, k, v = (x.view(x.shape[:-1] + (heads, width)).permute(0, 2, 1, 3) for x in (q, k, v))
                mixed = ((q @ k.transpose(2, 3) / width**0.5 + hidden).softmax(3) @ v).permute(0, 2, 1, 3)
                h = layer.attention.output(mixed.reshape(mixed.shape[:-2] + (heads * width,)), h)
                h = layer.output(layer.intermediate(h), h)
            return h

    inputs = {name: torch.ones(2, 3, dtype=torch.int64) for name in ("ids", "mask")}
    export(States(), inputs, {name: {0: "batch", 1: "time"} for name in inputs}, file)
    counts = fuse(file, net.config)
    assert counts["Attention"] == len(net.encoder.layer), counts


def export_gpt2(folder, file):
    """Writes GPT-2, from ids, their positions and a cache to the last logits and the longer cache."""
    net = pretrained(transformers.GPT2Model, folder)
    heads, width = net.config.n_head, net.config.n_embd // net.config.n_head

    class Step(torch.nn.Module):  # transformers' own forward does not trace
        def __init__(self):
            super().__init__()
            self.net = net
            self.register_buffer("zeros", torch.zeros(net.config.vocab_size))

        def forward(self, ids, positions, *cache):
            h = net.wte(ids) + net.wpe(positions)
            longer = []
            for block, keys, values in zip(net.h, cache[::2], cache[1::2]):
                parts = block.attn.c_attn(block.ln_1(h)).split(heads * width, 2)
                q, k, v = (part.reshape(1, -1, heads, width).transpose(1, 2) for part in parts)
                k, v = torch.cat([keys, k], 2), torch.cat([values, v], 2)
                is_later = torch.arange(k.shape[2]) > positions[:, None]
                scores = (q @ k.transpose(2, 3) / width**0.5).masked_fill(is_later, -torch.inf)
                h = h + block.attn.c_proj((scores.softmax(3) @ v).transpose(1, 2).reshape(1, -1, heads * width))
                h = h + block.mlp(block.ln_2(h))
                longer += [k, v]
            # With no bias, the exporter would store the table a second time, transposed.
            return F.linear(net.ln_f(h[:, -1]), net.wte.weight, self.zeros), *longer

    names = [f"cache{i}" for i in range(2 * len(net.h))]
    inputs = {"ids": torch.tensor([[1, 2]]), "positions": torch.tensor([3, 4])}
    inputs |= {name: torch.zeros(1, heads, 3, width) for name in names}
    axes = {"ids": {1: "time"}, "positions": {0: "time"}} | {name: {2: "past"} for name in names}
    export(Step(), inputs, axes, file)
    fuse(file, net.config)


def export_classifier(folder, file):
    net = {"resnet18": torchvision.models.resnet18, "mobilenetv2": torchvision.models.mobilenet_v2}[folder.parent.name]()
    net.load_state_dict(load_file(folder / "model.safetensors"))
    export(net, {"images": torch.zeros(2, 3, 224, 224)}, {"images": {0: "batch"}}, file)


def make_resnet18(folder, tiny):
    config = dict(widths=[64, 128, 256, 512], depths=[2, 2, 2, 2], classes=1000)
    net = torchvision.models.resnet18()
    if tiny:
        config = dict(widths=[4, 5, 6], depths=[1, 2, 1], classes=7)
        net.inplanes = 4
        net.conv1 = torch.nn.Conv2d(3, 4, 7, 2, 3, bias=False)
        net.bn1 = torch.nn.BatchNorm2d(4)
        for i, (width, depth) in enumerate(zip(config["widths"], config["depths"])):
            stage = net._make_layer(torchvision.models.resnet.BasicBlock, width, depth, 2 if i else 1)
            setattr(net, f"layer{i + 1}", stage)
        net.layer4 = torch.nn.Identity()
        net.fc = torch.nn.Linear(6, 7)
    return make_classifier(folder, net, config, tiny)


def make_mobilenetv2(folder, tiny):
    stages = [[1, 16, 1, 1], [6, 24, 2, 2], [6, 32, 3, 2], [6, 64, 4, 2], [6, 96, 3, 1], [6, 160, 3, 2], [6, 320, 1, 1]]
    config = dict(first=32, last=1280, classes=1000)
    net = torchvision.models.mobilenet_v2()
    if tiny:
        stages = [[1, 16, 1, 1], [3, 24, 2, 2]]
        net = torchvision.models.MobileNetV2(width_mult=0.25, round_nearest=2, inverted_residual_setting=stages)
        stages = [[expansion, width // 4, depth, stride] for expansion, width, depth, stride in stages]
        config = dict(first=8, last=16, classes=7)
        net.features[-1] = torchvision.ops.Conv2dNormActivation(6, 16, 1, activation_layer=torch.nn.ReLU6)
        net.classifier[1] = torch.nn.Linear(16, 7)
    config["stages"] = [dict(zip(["expansion", "width", "depth", "stride"], stage)) for stage in stages]
    return make_classifier(folder, net, config, tiny)


def make_classifier(folder, net, config, tiny):
    shape = (3, 19, 24) if tiny else (3, 224, 224)
    # With the statistics of a real batch, the activations neither vanish nor explode on their way through.
    for module in net.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    net.train()(torch.randn(8, *shape))
    add_noise(net.eval())
    # The second image is bright enough to reach the upper bound of ReLU6.
    images = torch.randn(2, *shape) * torch.tensor([1.0, 4.0]).view(2, 1, 1, 1)
    answers = {"images": images}
    for layout in write_layouts(folder, net.state_dict(), config):
        net.load_state_dict({name: t for file in layout.glob("*.safetensors") for name, t in load_file(file).items()})
        answers[layout.name] = net(images)
    return answers


def make(folder, tiny):
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    makers = {"minilm": make_minilm, "resnet18": make_resnet18, "mobilenetv2": make_mobilenetv2, "gpt2": make_gpt2}
    for name, maker in makers.items():
        file = folder / name / "answers.safetensors"
        if not file.exists():
            print("making", folder / name, file=sys.stderr)
            torch.manual_seed(0)
            save_file(maker(folder / name, tiny), file)
    exporters = {"minilm/float32": export_minilm, "gpt2/float32": export_gpt2, "gpt2/bfloat16": export_gpt2,
                 "resnet18/float32": export_classifier, "mobilenetv2/float32": export_classifier}
    for layout, exporter in exporters.items():
        file = folder / (layout + ".onnx")
        if not tiny and not file.exists():
            print("making", file, file=sys.stderr)
            # An export that failed before it was fused would otherwise be taken for complete, and would slow the peer.
            partial = file.with_suffix(".partial.onnx")
            exporter(folder / layout, partial)
            partial.replace(file)


def status(key):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(key + ":"))


def start(file, threads):
    import onnxruntime
    from safetensors.numpy import load_file

    answers = load_file(file.parent / "answers.safetensors")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads

    began = time.perf_counter_ns()
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    inputs = {"ids": answers["ids"][:, :1], "positions": numpy.zeros(1, numpy.int64)}
    for cache in session.get_inputs()[2:]:
        inputs[cache.name] = numpy.zeros((1, cache.shape[1], 0, cache.shape[3]), numpy.float32)
    logits = session.run(None, inputs)[0]
    logits.argmax()
    elapsed = time.perf_counter_ns() - began

    want = answers["float32.first"]
    error = float(abs(logits - want).max() / abs(want).max())
    print(json.dumps({"Time": elapsed, "Private": status("RssAnon"), "Peak": status("VmHWM"), "Error": error}))


if sys.argv[1] == "start":
    start(Path(sys.argv[2]), int(sys.argv[3]))
else:
    make(Path(sys.argv[2]), {"real": False, "tiny": True}[sys.argv[1]])
