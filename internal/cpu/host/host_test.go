package host_test

import (
	"testing"

	"gonum.org/v1/gonum/blas/gonum"

	"github.com/tensortidy/tensortidy/internal/backend/backendtest"
	"github.com/tensortidy/tensortidy/internal/cpu/host"
	"github.com/tensortidy/tensortidy/internal/cpu/product"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

func TestTheHostPassesTheSuite(t *testing.T) {
	suite := func(fast bool) func(*testing.T) {
		return func(t *testing.T) {
			backendtest.Run(t, host.Backend{BLAS: func() product.BLAS { return gonum.Implementation{} }, Fast: fast})
		}
	}
	testkit.WithThreads(t, suite(false))
	t.Run("fast", suite(true))
}
