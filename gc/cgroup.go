package gc

import (
	"cmp"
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

// group is a cgroup with a limit, which holds this process and perhaps others.
type group struct {
	limit      int64 // at which the kernel throttles or kills
	hard, swap int64 // at which it kills, and how much more may be swapped out; noLimit if none

	// use returns the group's bytes that the kernel cannot reclaim.
	use func() (int64, error)
}

// limitedGroups returns those of the process's cgroup and the ones above it that
// have a limit. root is the root of the file system.
func limitedGroups(root fs.FS) (limited []group, err error) {
	groups, err := fs.ReadFile(root, "proc/self/cgroup")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	mounts, err := fs.ReadFile(root, "proc/self/mountinfo")
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(groups)) {
		// Each line is ID:controllers:path, and v2 names no controllers.
		f := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(f) != 3 || f[1] != "" && !hasMemory(f[1]) {
			continue
		}
		swap := int64(noLimit)
		for i, dir := range groupDirs(string(mounts), f[2], f[1] == "") {
			read := files{root: root, dir: dir}
			var g group
			if f[1] == "" {
				g = read.v2()
			} else {
				g = read.v1(i == 0)
			}
			if read.err != nil {
				return nil, read.err
			}
			if swap = min(swap, g.swap); g.limit < noLimit {
				limited = append(limited, g)
			}
		}
		for i := range limited {
			limited[i].swap = min(limited[i].swap, swap)
		}
	}
	return limited, nil
}

// files reads those of one group, and keeps the first error.
type files struct {
	root fs.FS
	dir  string
	err  error
}

// number returns noLimit for a file that is absent or says so.
func (f *files) number(name string) int64 {
	file := path.Join(f.dir, name)
	data, err := fs.ReadFile(f.root, strings.TrimPrefix(file, "/"))
	text := strings.TrimSpace(string(data))
	if errors.Is(err, fs.ErrNotExist) || text == "max" {
		return noLimit
	}
	n, parseErr := strconv.ParseUint(text, 10, 64)
	if err == nil && parseErr != nil {
		err = fmt.Errorf("%s holds %q, which is neither a number nor max", file, text)
	}
	f.err = cmp.Or(f.err, err)
	return int64(min(n, noLimit))
}

// stat returns nothing if the file is absent.
func (f *files) stat() map[string]int64 {
	table, err := readTable(f.root, strings.TrimPrefix(path.Join(f.dir, "memory.stat"), "/"))
	if !errors.Is(err, fs.ErrNotExist) {
		f.err = cmp.Or(f.err, err)
	}
	return table
}

// In both versions the kernel's lists of file pages are what it can reclaim. They hold
// lazily freed pages too, and no shared memory.

func (f *files) v2() group {
	root, dir, hard := f.root, f.dir, f.number("memory.max")
	return group{max(min(hard, f.number("memory.high")), 1), hard, f.number("memory.swap.max"), func() (int64, error) {
		f := files{root: root, dir: dir}
		current, stat := f.number("memory.current")%noLimit, f.stat()
		return max(current-stat["active_file"]-stat["inactive_file"]-stat["slab_reclaimable"], 0), f.err
	}}
}

// v1 gives the highest group that can be seen the limits of those that cannot.
func (f *files) v1(isTop bool) group {
	root, dir := f.root, f.dir
	limit, withSwap := f.number("memory.limit_in_bytes"), f.number("memory.memsw.limit_in_bytes")
	if isTop {
		stat := f.stat()
		limit, withSwap = min(limit, cmp.Or(stat["hierarchical_memory_limit"], noLimit)), min(withSwap, cmp.Or(stat["hierarchical_memsw_limit"], noLimit))
	}
	swap := int64(noLimit)
	if withSwap < noLimit {
		swap = max(withSwap-limit, 0)
	}
	return group{limit, limit, swap, func() (int64, error) {
		f := files{root: root, dir: dir}
		stat := f.stat()
		return stat["total_active_anon"] + stat["total_inactive_anon"] + stat["total_unevictable"], f.err
	}}
}

func hasMemory(list string) bool { return slices.Contains(strings.Split(list, ","), "memory") }

// groupDirs lists the folders of group and those above it, from the mount point down.
func groupDirs(mountinfo, group string, v2 bool) (dirs []string) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		mount, kind := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(kind) < 3 {
			continue
		}
		if v2 && kind[0] != "cgroup2" || !v2 && (kind[0] != "cgroup" || !hasMemory(kind[2])) {
			continue
		}
		// A container's mount shows only the part of the tree below its own group.
		below, ok := strings.CutPrefix(group+"/", strings.TrimSuffix(unescape(mount[3]), "/")+"/")
		if !ok || strings.HasPrefix(below, "../") { // the latter is outside the namespace
			continue
		}
		var found []string
		for dir := path.Clean("/" + below); ; dir = path.Dir(dir) {
			if found = append(found, path.Join(unescape(mount[4]), dir)); dir == "/" {
				break
			}
		}
		if slices.Reverse(found); len(found) > len(dirs) { // of several mounts, the one that shows most
			dirs = found
		}
	}
	return dirs
}
