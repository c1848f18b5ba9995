package gc

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// noLimit is below what cgroup v1 writes for "none", the largest multiple of a
// page, and above any real limit.
const noLimit = 1 << 62

// cgroupLimit returns the least memory limit of the process's cgroup and those
// above it, or zero if there is none. root is the root of the file system.
func cgroupLimit(root fs.FS) (int64, error) {
	groups, err := fs.ReadFile(root, "proc/self/cgroup")
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	mounts, err := fs.ReadFile(root, "proc/self/mountinfo")
	if err != nil {
		return 0, err
	}
	least := int64(noLimit)
	for line := range strings.Lines(string(groups)) {
		// Each line is ID:controllers:path, and v2 names no controllers.
		f := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(f) != 3 || f[1] != "" && !hasMemory(f[1]) {
			continue
		}
		for _, file := range limitFiles(string(mounts), f[2], f[1] == "") {
			limit, err := readLimit(root, file)
			if err != nil {
				return 0, err
			}
			least = min(least, limit)
		}
	}
	return least % noLimit, nil
}

func hasMemory(list string) bool { return slices.Contains(strings.Split(list, ","), "memory") }

// limitFiles lists the files that may hold a limit for group, up to the mount point.
func limitFiles(mountinfo, group string, v2 bool) (files []string) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		mount, kind := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(kind) < 3 {
			continue
		}
		name := "memory.max"
		if !v2 && kind[0] == "cgroup" && hasMemory(kind[2]) {
			name = "memory.limit_in_bytes"
		} else if !v2 || kind[0] != "cgroup2" {
			continue
		}
		// A container's mount shows only the part of the tree below its own group.
		below, ok := strings.CutPrefix(group+"/", strings.TrimSuffix(unescape(mount[3]), "/")+"/")
		if !ok {
			continue
		}
		for dir := path.Clean("/" + below); ; dir = path.Dir(dir) {
			files = append(files, path.Join(unescape(mount[4]), dir, name))
			if dir == "/" {
				break
			}
		}
	}
	return files
}

func readLimit(root fs.FS, file string) (int64, error) {
	data, err := fs.ReadFile(root, strings.TrimPrefix(file, "/"))
	text := strings.TrimSpace(string(data))
	if errors.Is(err, fs.ErrNotExist) || text == "max" {
		return noLimit, nil
	} else if err != nil {
		return 0, err
	}
	limit, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s holds %q, which is neither a number nor max", file, text)
	}
	return int64(min(limit, noLimit)), nil
}
