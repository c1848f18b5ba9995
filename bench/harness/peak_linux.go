package harness

import (
	"fmt"
	"os"
	"strings"
)

// peakRSS avoids getrusage, whose figure starts at the parent process's size.
func peakRSS() (bytes int64) {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	if _, err := fmt.Sscan(rest, &bytes); err != nil {
		return 0
	}
	return bytes << 10
}
