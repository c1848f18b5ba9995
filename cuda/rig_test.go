package cuda

import (
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver/fake"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

// The tests of this package are one conformance suite. It runs on the Go fake,
// on the C test driver when test.sh has put that in place, and with -gpu on the
// machine's own driver.
var onHardware bool

// controls is what a test driver can do and hardware cannot.
type controls interface {
	FailIn(n int) (pending bool)
	MemoryCalls() int
	Audit() []string
}

var (
	system        driver.Driver // nil without the build tag
	systemControl controls      // nil unless that is the C test driver
)

func TestMain(m *testing.M) {
	flag.Parse()
	system, onHardware = driver.Current(), flag.Lookup("gpu").Value.String() == "true" // package gputest has the flag
	if onHardware && (system == nil || systemControl != nil) {
		fmt.Println("-gpu needs a build with -tags tidycuda, and NVIDIA's libcuda.so.1")
		os.Exit(2)
	}
	os.Exit(m.Run())
}

// rig is a driver under test.
type rig struct {
	*testing.T
	control controls
}

func conform(t *testing.T, test func(rig)) {
	on := func(name string, d driver.Driver, c controls) {
		t.Run(name, func(t *testing.T) {
			testkit.Balanced(t)
			was := driver.Use(d)
			t.Cleanup(func() {
				if driver.Use(was); c != nil {
					require.Empty(t, c.Audit())
				}
			})
			test(rig{t, c})
		})
	}
	f := fake.New(256 << 20)
	on("fake", f, f)
	if systemControl != nil {
		on("test driver", system, systemControl)
	} else if onHardware {
		on("hardware", system, nil)
	}
}

func (r rig) needsControl() {
	if r.control == nil {
		r.Skip("only a test driver can show this")
	}
}

func (r rig) open(opts ...Option) *Device {
	d, err := Open(append(opts, RequireGPU())...)
	require.NoError(r, err)
	r.Cleanup(func() { require.NoError(r, d.Close()) })
	return d
}

// capped opens a device that may reserve about the given number of bytes.
func (r rig) capped(bytes int64) *Device {
	return r.open(MemoryFraction(float64(bytes+1) / float64(r.open().Usage().Capacity)))
}

func ramp(dt tensor.Dtype, shape ...int) *tensor.Dense {
	n := tensor.ProdInts(shape)
	return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(tensor.Range(dt, 1, n+1)))
}

func bits(t tensor.Tensor) string { return testkit.Bits(must(Download(t))) }

func errorOf[T any](_ T, err error) error { return err }

func panicOf(fn func()) (err error) {
	defer func() { err, _ = recover().(error) }()
	fn()
	return nil
}
