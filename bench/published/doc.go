// Package published has four well-known models, written on packages nn and model to read their published weights:
// MiniLM, GPT-2, ResNet-18 and MobileNetV2. It compares them with PyTorch, and serves and fine-tunes MiniLM.
//
// It works on a folder that measure/peers.py writes, with a subfolder for each model and in it one for each layout of the
// weights. The tests use the tiny models in testdata, and the command measure uses models of the real sizes.
package published
