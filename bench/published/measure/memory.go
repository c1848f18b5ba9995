package main

import (
	"fmt"
	"log"
	"os"
	"strings"
)

// size is a number of bytes, which prints in MiB.
type size int64

const mebibyte size = 1 << 20

func (s size) String() string { return fmt.Sprintf("%.1f MiB", float64(s)/float64(mebibyte)) }

// privateMemory is the resident memory that no file backs.
func privateMemory() size { return status("RssAnon") }

func peakRSS() size { return status("VmHWM") }

func status(key string) size {
	text, err := os.ReadFile("/proc/self/status")
	if err != nil {
		log.Fatal(err)
	}
	_, rest, _ := strings.Cut(string(text), key+":")
	var kibibytes size
	if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
		log.Fatalf("/proc/self/status: %s: %v", key, err)
	}
	return kibibytes << 10
}
