package gc

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/shirou/gopsutil/v4/mem"
	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/registry"
)

// managedPageFile is the setting, and the default, with which Windows chooses the page file's drive and size.
const managedPageFile = `?:\pagefile.sys`

// mostSwap returns the size to which the page files can grow.
//
// Their present size is what Windows will commit beyond physical memory. It does not come from
// mem.SwapMemory, which also reads a performance counter and fails on a machine without that.
func mostSwap(physical int64) (int64, error) {
	m, err := mem.NewExWindows().VirtualMemory()
	if err != nil {
		return 0, err
	}
	present := max(int64(m.CommitLimit)-physical, 0)
	return grownPageFiles(pageFileSettings(), physical, present, freeSpace), nil
}

// grownPageFiles returns the most that page files of present bytes in all can come to hold.
// Each setting is a path, and perhaps the least and the greatest size in MiB. If the greatest is
// missing or 0, Windows manages the file, and lets it reach three times physical memory or 4 GiB.
func grownPageFiles(settings []string, physical, present int64, free func(drive string) int64) int64 {
	var allowed, room int64
	for _, setting := range settings {
		fields := strings.Fields(setting)
		if len(fields) == 0 {
			continue
		}
		greatest := max(3*physical, 4<<30)
		if mib, err := strconv.ParseUint(fields[len(fields)-1], 10, 32); err == nil && mib > 0 {
			greatest = int64(mib) << 20
		}
		drive := filepath.VolumeName(fields[0])
		if drive == "?:" {
			drive = os.Getenv("SystemDrive")
		}
		allowed += greatest
		room += free(drive)
	}
	// Settings take effect at the next boot, so the files may be larger than they allow.
	return max(present, min(allowed, present+room))
}

// pageFileSettings returns one setting for each page file, or the default if they cannot be read.
func pageFileSettings() []string {
	key, err := registry.OpenKey(registry.LOCAL_MACHINE, `SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management`, registry.QUERY_VALUE)
	if err != nil {
		return []string{managedPageFile}
	}
	defer func() { _ = key.Close() }() // it was only read
	settings, _, err := key.GetStringsValue("PagingFiles")
	if err != nil {
		return []string{managedPageFile}
	}
	return settings
}

// freeSpace returns the free bytes of a drive such as "C:", or no limit if it cannot tell.
func freeSpace(drive string) int64 {
	const unknown = 1 << 50 // many of which still add up
	root, err := windows.UTF16PtrFromString(drive + `\`)
	var free uint64
	if err != nil || windows.GetDiskFreeSpaceEx(root, nil, nil, &free) != nil {
		return unknown
	}
	return int64(min(free, unknown))
}
