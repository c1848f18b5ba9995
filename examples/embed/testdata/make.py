"""Writes a tiny BERT with random weights, and the ids and vectors that transformers gives for it.

Run it in this folder, with torch and transformers installed: HF_HUB_OFFLINE=1 python make.py
"""

import json
import pathlib
import string

import torch
from transformers import BertConfig, BertModel, BertTokenizer

LONGEST = 44  # not a multiple of 8, to which batches are padded

LINES = [
    "The cat sat on the mat.",
    "",
    "Unaffable dogs are playing",
    "Café, CAFÉ and cafe\u0301: naïve Ångström",
    "İstanbul ΟΔΟΣ Straße ǅ",
    "don't (re-)play $5+3=8 ^_^ «cat»—dog… €5",
    "中文cat日本語 かな が 한국 \uf900 \U00020000a \U0002b820a",
    "ca\u200bt d\x07og\tsat\u00a0on\u3000the\u2028m\ufffda\u00adt\ue000 a\x0bb\x85c\x7f",
    "a[SEP]cat [MASK]s [mask] [CLS][PAD][UNK] [unused0] ##s",
    "cat\U0001f600 \U0001f600 dog",
    "   ",
    "the cat " * 40,
    "cat " * (LONGEST - 2),
    "cat " * (LONGEST - 3) + "unaffable",
    "cat " * (LONGEST - 2) + "[SEP] dog",
    "a" * 100,
    "é" * 101 + " cat",
    "dog",
]

SETTINGS = [
    {"do_lower_case": True},
    {"do_lower_case": False},
    {"do_lower_case": True, "strip_accents": False},
    {"do_lower_case": False, "strip_accents": True},
    {"do_lower_case": True, "tokenize_chinese_chars": False},
]

letters = string.ascii_letters + string.digits + "éÉïåÅößİ\u0301\u0307οδσςΟΔΣǅǆかなが中文日本\u8c48\uf900한\u1112\u1161\u11ab\u1100\u116e\u11a8"
words = "the The cat sat on mat dog un ##aff ##able are play ##ing and cafe café Café ##aaaaaaaaaa".split()
tokens = ["[PAD]", "[unused0]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, *"«»—€", *letters, *("##" + c for c in letters), *words]


def write(name, value):
    path = pathlib.Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value) + "\n")


torch.manual_seed(1)
config = BertConfig(vocab_size=len(tokens), hidden_size=12, num_hidden_layers=2, num_attention_heads=3, intermediate_size=20, max_position_embeddings=48)
model = BertModel(config).eval()
with torch.no_grad():
    for weight in model.parameters():  # biases of 0 and scales of 1 would hide mistakes
        weight += 0.3 * torch.randn_like(weight)
model.save_pretrained("tiny")
pathlib.Path("tiny/vocab.txt").write_text("".join(token + "\n" for token in tokens), encoding="utf-8")
write("tiny/tokenizer_config.json", {"do_lower_case": True, "strip_accents": None, "model_max_length": 512, "tokenizer_class": "BertTokenizer"})
write("tiny/sentence_bert_config.json", {"max_seq_length": LONGEST, "do_lower_case": False})
write("tiny/1_Pooling/config.json", {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": False})
write("tiny/modules.json", [{"type": "sentence_transformers.models." + name} for name in ("Transformer", "Pooling", "Normalize")])

tokenizers = [
    {"settings": s, "ids": BertTokenizer.from_pretrained("tiny", **s)(LINES, truncation=True, max_length=LONGEST)["input_ids"]} for s in SETTINGS
]
with torch.no_grad():  # one line at a time, so with no padding
    hidden = [model(torch.tensor([ids])).last_hidden_state[0] for ids in tokenizers[0]["ids"]]


def rounded(vectors):
    return [[round(x, 6) for x in v.tolist()] for v in vectors]


write("want.json", {
    "lines": LINES,
    "tokenizers": tokenizers,
    "mean": rounded(h.mean(0) for h in hidden),
    "normalized": rounded(torch.nn.functional.normalize(h.mean(0), dim=0) for h in hidden),
    "first": rounded(h[0] for h in hidden),
})
