package gc

import (
	"math"
	"os"
	"slices"
	"strings"
	"syscall"
)

func thisSystem() system {
	root := os.DirFS("/")
	lazy := slices.Contains(strings.Split(os.Getenv("GODEBUG"), ","), "madvdontneed=0")
	return system{
		process: func() (process, error) {
			p, err := procProcess(root, lazy)
			var limit syscall.Rlimit
			if syscall.Getrlimit(syscall.RLIMIT_AS, &limit) == nil && limit.Cur <= math.MaxInt64 {
				p.mappable = int64(limit.Cur)
			}
			return p, err
		},
		machine: func() (int64, int64, error) { return procMachine(root) },
		groups:  func() ([]group, error) { return limitedGroups(root) },
	}
}
