//go:build !linux && !darwin && !windows

package gc

import "github.com/shirou/gopsutil/v4/mem"

// mostSwap returns the size of swap, which is fixed on these systems.
func mostSwap(int64) (int64, error) {
	swap, err := mem.SwapMemory()
	if err != nil {
		return 0, err
	}
	return int64(swap.Total), nil
}
