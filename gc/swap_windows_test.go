package gc

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPageFilesCountAtTheSizeThatTheyCanReach(t *testing.T) {
	const gib = 1 << 30
	t.Setenv("SystemDrive", "C:")
	free := func(drive string) int64 { return map[string]int64{"C:": 100 * gib, "D:": 5 * gib}[drive] }
	for name, c := range map[string]struct {
		settings                []string
		physical, present, want int64 // in GiB
	}{
		"the default":              {[]string{managedPageFile}, 16, 2, 48},
		"managed, little memory":   {[]string{`C:\pagefile.sys 0 0`}, 1, 1, 4},
		"managed, a full drive":    {[]string{`D:\pagefile.sys 0 0`}, 16, 2, 7},
		"fixed":                    {[]string{`C:\pagefile.sys 2048 2048`}, 16, 2, 2},
		"two that grow":            {[]string{`C:\pagefile.sys 1024 8192`, `D:\page file.sys 1024 3072`}, 16, 2, 11},
		"none":                     {[]string{""}, 16, 0, 0},
		"none after the next boot": {nil, 16, 2, 2},
	} {
		require.Equal(t, c.want*gib, grownPageFiles(c.settings, c.physical*gib, c.present*gib, free), name)
	}
}

func TestTheFreeSpaceOfADriveIsRead(t *testing.T) {
	free := freeSpace(filepath.VolumeName(t.TempDir()))
	require.Positive(t, free)
	require.Less(t, free, freeSpace("no drive"))
}
