//go:build tidycuda

package cuda

import (
	"github.com/tensortidy/tensortidy/cuda/internal/cudriver"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
)

func init() { driver.Use(cudriver.Driver{}) }
