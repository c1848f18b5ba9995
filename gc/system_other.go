//go:build !linux

package gc

import (
	"os"

	"github.com/shirou/gopsutil/v4/mem"
	ps "github.com/shirou/gopsutil/v4/process"
)

func thisSystem() system {
	return system{
		process: func() (process, error) {
			self := &ps.Process{Pid: int32(os.Getpid())}
			info, err := self.MemoryInfo()
			if err != nil {
				return process{}, err
			}
			own, err := ownBytes(self, info)
			return process{rss: int64(info.RSS), unreclaimable: int64(min(info.RSS, own))}, err
		},
		machine: func() (int64, int64, error) {
			physical, err := mem.VirtualMemory()
			if err != nil {
				return 0, 0, err
			}
			swap, err := mostSwap(int64(physical.Total))
			if err != nil { // the capacity is still known, and nothing is refused
				return int64(physical.Total), noLimit / 2, nil
			}
			return int64(physical.Total), swap, nil
		},
		groups: func() ([]group, error) { return nil, nil },
	}
}
