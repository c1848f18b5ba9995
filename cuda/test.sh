#!/usr/bin/env bash
# Tests package cuda through the real gorgonia.org/cu, against the test
# libcuda.so.1 and libcublas.so.12 in internal/nvidia/testdriver.
# They run the kernels' real PTX on the processor. It needs Linux and a C compiler,
# and no GPU.
#
#   cuda/test.sh [go test flags]   run the tests
#   cuda/test.sh -- COMMAND...     run a command that builds and runs with -tags tidycuda
#
# The headers come from CUDA_HOME, or else micromamba fetches those of
# TIDY_CUDA_VERSION into .cache. With neither it skips, or under CI=true fails.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
version=${TIDY_CUDA_VERSION:-12.4.127}

home=${CUDA_HOME:-$root/.cache/cuda-$version}
if [ -z "${CUDA_HOME:-}" ] && [ ! -e "$home/targets/x86_64-linux/lib/stubs/libcuda.so" ] && command -v micromamba >/dev/null; then
	micromamba create -q -y -p "$home" -c conda-forge --no-deps \
		"cuda-cudart-dev_linux-64=$version" "cuda-driver-dev_linux-64=$version" >&2 || true
fi
first() { for path in "$@"; do if [ -e "$path" ]; then echo "$path"; return; fi; done; }
header=$(first "$home"/include/cuda.h "$home"/targets/*/include/cuda.h)
stub=$(first "$home"/lib{64,}/stubs/libcuda.so "$home"/targets/*/lib/stubs/libcuda.so)
if [ -z "$header" ] || [ -z "$stub" ]; then
	echo "cuda/test.sh: no cuda.h and stubs/libcuda.so under $home: set CUDA_HOME, or install micromamba" >&2
	if [ "${CI:-}" = true ] || [ -n "${CUDA_HOME:-}" ] || [ "${1:-}" = -- ]; then exit 1; fi
	echo "cuda/test.sh: skipped" >&2
	exit 0
fi

# Every function that the stub exports gets a weak definition that answers "not supported".
lib=$(mktemp -d)
trap 'rm -rf "$lib"' EXIT
nm -D --defined-only "$stub" | awk '$2 == "T" && $3 ~ /^cu/ { print "__attribute__((weak)) int " $3 "(void) { return 801; }" }' >"$lib/weak.c"
source=$root/internal/nvidia/testdriver/libcuda
build() {
	"${CC:-cc}" -shared -fPIC -O3 -march=native -ffp-contract=off -fno-strict-aliasing -fno-semantic-interposition -Wall -Wextra -Werror -pthread \
		-I"$(dirname "$header")" -Wl,-soname,"$1" -o "$lib/$1" "${@:2}"
}
build libcuda.so.1 "$source"/{libcuda,modules,kernels,gemm}.c "$lib/weak.c" -lm -ldl
build libcublas.so.12 "$source/libcublas.c" "$lib/libcuda.so.1"
ln -s libcublas.so.12 "$lib/libcublas.so.13" # so that NVIDIA's is not found first

# The driver compiles PTX when a program loads it.
go build -C "$root" -o "$lib/ptxcc" ./internal/nvidia/testdriver/ptx/ptxcc
export TIDY_TEST_PTXCC="${lib@Q}/ptxcc ${root@Q}/.cache/ptx"

export CGO_ENABLED=1
export CGO_CFLAGS="-O2 -g -Wno-deprecated-declarations '-I$root/cuda/compat' '-I$(dirname "$header")'"
export CGO_LDFLAGS="'-L$(dirname "$stub")'"
export LD_LIBRARY_PATH=$lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
if [ "${1:-}" = -- ]; then
	shift
	"$@"
else
	cd "$root"
	go test -tags tidycuda -count=1 -timeout 30m "$@" ./cuda/... ./internal/nvidia/... ./tidy/nn ./tidy/model ./examples/device
	go test -tags tidycuda -count=1 -timeout 30m "$@" -run GPU ./tidy/graph ./bench ./examples/train ./examples/gpt
fi
