package gc

import (
	"io/fs"
	"strconv"
	"strings"
)

// readTable returns the numbers of one of Linux's files that has a name and a number on each line, in bytes.
func readTable(root fs.FS, file string) (map[string]int64, error) {
	data, err := fs.ReadFile(root, file)
	table := map[string]int64{}
	for line := range strings.Lines(string(data)) {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		if n, err := strconv.ParseUint(fields[1], 10, 64); err == nil {
			if fields[len(fields)-1] == "kB" {
				n <<= 10
			}
			table[strings.TrimSuffix(fields[0], ":")] = int64(min(n, noLimit))
		}
	}
	return table, err
}

// procProcess reads /proc/self, which is this process whatever its pid is there.
//
// The kernel can drop the pages of files unless they are locked, and those that are
// freed lazily. Counting the latter walks the page tables, so it is done only if Go frees so.
func procProcess(root fs.FS, lazy bool) (process, error) {
	status, err := readTable(root, "proc/self/status")
	p := process{rss: status["VmRSS"], mapped: status["VmSize"]}
	p.unreclaimable = p.rss - max(status["RssFile"]-status["VmLck"], 0)
	if lazy {
		p.lazyFree = func() int64 {
			rollup, _ := readTable(root, "proc/self/smaps_rollup") // Linux has had it since 4.14
			return rollup["LazyFree"]
		}
	}
	return p, err
}

func procMachine(root fs.FS) (physical, swap int64, err error) {
	info, err := readTable(root, "proc/meminfo")
	return info["MemTotal"], info["SwapTotal"], err
}
