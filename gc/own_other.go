//go:build !linux && !darwin

package gc

import (
	ps "github.com/shirou/gopsutil/v4/process"
)

// ownBytes is, on Windows, the private memory that is committed. Elsewhere it is more than the RSS.
func ownBytes(_ *ps.Process, info *ps.MemoryInfoStat) (uint64, error) { return info.VMS, nil }
