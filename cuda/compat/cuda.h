// Lets gorgonia.org/cu v0.9.6 compile against CUDA 13, which gave five of its
// calls new signatures. The driver still exports the old ones. Put this folder
// before the toolkit's on the include path. With CUDA 12 it changes nothing.
#include_next <cuda.h>

#if CUDA_VERSION >= 13000 && !defined(TIDY_CUDA_COMPAT)
#define TIDY_CUDA_COMPAT

#undef cuCtxCreate
#undef cuMemAdvise
#undef cuMemPrefetchAsync
#undef cuGraphAddDependencies
#undef cuGraphGetEdges

#define cuCtxCreate cuCtxCreate_v2
CUresult CUDAAPI cuCtxCreate_v2(CUcontext *, unsigned int, CUdevice);
CUresult CUDAAPI cuMemAdvise(CUdeviceptr, size_t, CUmem_advise, CUdevice);
CUresult CUDAAPI cuMemPrefetchAsync(CUdeviceptr, size_t, CUdevice, CUstream);
CUresult CUDAAPI cuGraphAddDependencies(CUgraph, const CUgraphNode *, const CUgraphNode *, size_t);
CUresult CUDAAPI cuGraphGetEdges(CUgraph, CUgraphNode *, CUgraphNode *, size_t *);

#endif
