// The kernels for floats of type T. F(name) is the function of math.h for T, and TYPED(name) is our own name for T.

#include "pass.h"
#include "product.h"
#include "random.h"
#include "windows.h"
#include "scatter.h"
#include "labels.h"
#include "attention.h"
#include "depthwise.h"

#undef T
#undef F
#undef TYPED
