package gc

import (
	"path/filepath"

	"github.com/shirou/gopsutil/v4/mem"
	"golang.org/x/sys/unix"
)

// mostSwap returns the size to which swap can grow. macOS starts with no swap
// file, and adds them on demand for as long as their volume has room.
func mostSwap(int64) (int64, error) {
	swap, err := mem.SwapMemory()
	if err != nil {
		return 0, err
	}
	var volume unix.Statfs_t
	prefix, err := unix.Sysctl("vm.swapfileprefix")
	if err != nil || unix.Statfs(filepath.Dir(prefix), &volume) != nil {
		// By default the swap files share their free space with the system's volume.
		if err := unix.Statfs("/", &volume); err != nil {
			return 0, err
		}
	}
	return int64(swap.Total + volume.Bavail*uint64(volume.Bsize)), nil
}
