package gc

import ps "github.com/shirou/gopsutil/v4/process"

// ownBytes is the physical footprint, which leaves out clean file pages and what Go has released.
func ownBytes(self *ps.Process, _ *ps.MemoryInfoStat) (uint64, error) {
	info, err := self.MemoryInfoEx()
	if err != nil {
		return 0, err
	}
	return info.PhysFootprint, nil
}
