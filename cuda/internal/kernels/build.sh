#!/usr/bin/env bash
# Builds kernels.ptx from kernels.cu, and checks that it assembles for an old GPU
# and a new one. NVCC names a compiler; otherwise micromamba fetches one.
#
# The compiler is the oldest CUDA 12, since a driver refuses PTX from a newer toolkit.
set -euo pipefail
cd "$(dirname "$0")"
if [ -z "${NVCC:-}" ]; then
	tools=$PWD/../../../.cache/nvcc
	[ -x "$tools/bin/nvcc" ] || micromamba create -q -y -p "$tools" -c conda-forge --no-deps \
		cuda-nvcc-tools=12.0.76 cuda-nvcc-dev_linux-64=12.0.76 cuda-nvcc-impl=12.0.76 cuda-cudart-dev_linux-64=12.0.107
	NVCC=$tools/bin/nvcc
fi
bin=$(dirname "$(command -v "$NVCC")")
PATH=$bin/../nvvm/bin:$PATH "$NVCC" -ptx -arch=compute_52 -I"$bin/../targets/x86_64-linux/include" -o kernels.ptx kernels.cu
for arch in sm_52 sm_90; do
	"$bin/ptxas" -arch=$arch -o /dev/null kernels.ptx
done
# A test compares this with the source, to catch a stale build.
echo "// source sha256: $(sha256sum <kernels.cu | cut -d' ' -f1)" >>kernels.ptx
