package tracker

import (
	"container/ring"
	"errors"
	"io"
	"log"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
)

func TestPlansAreCachedAndSkipTypesThatReachNothing(t *testing.T) {
	for _, v := range []any{0, "", time.Time{}, []string{}, map[string][]string{}, [3]uintptr{}, new(struct{ s *[]string })} {
		require.Empty(t, planOf(reflect.TypeOf(v)).slots, "%T", v)
	}
	typ := reflect.TypeFor[ring.Ring]()
	require.Len(t, planOf(typ).slots, 3)
	require.Same(t, planOf(typ), planOf(typ))
}

func TestInterfacesAreLaidOutAsTheWalkAssumes(t *testing.T) {
	p := new(strings.Reader)
	require.Equal(t, unsafe.Pointer(p), dataWord(p))
	require.Equal(t, [2]int{1, 2}, *(*[2]int)(dataWord([2]int{1, 2})))
	var r io.Reader = p
	require.Same(t, p, loadMethodInterface(unsafe.Pointer(&r)))
	require.True(t, isDirect(reflect.TypeFor[map[int]int]()))
	require.False(t, isDirect(reflect.TypeFor[uintptr]()))
}

func TestWithoutPageProtectionDisposedMemoryIsPoisoned(t *testing.T) {
	var said strings.Builder
	log.SetOutput(&said)
	was := protect
	protect, warnOfPoisonOnce = func([]byte) error { return errors.ErrUnsupported }, sync.Once{}
	defer func() { protect = was; log.SetOutput(os.Stderr) }()

	var s Scope
	s.Open(&Config{Checked: true})
	trapped := true
	_, mem, err := Alloc(Request{Size: 2, Header: unsafe.Pointer(new(Anchor)), Empty: func(_, _ unsafe.Pointer, _ error, t bool) { trapped = t }})
	require.NoError(t, errors.Join(err, s.Close()))
	require.Equal(t, []byte{0xff, 0xff}, mem)
	require.False(t, trapped)
	require.Contains(t, said.String(), "filled with NaN")
}
