// .ci/on adds this file to the standard library's internal/syscall/windows, for Wine only.
//
// os.RemoveAll deletes with a call that Wine 8 lacks, so the clean-up of t.TempDir would fail.
// Go has an older way for such systems, but does not know the status with which Wine refuses.
// This switch, which Go keeps for its own tests, always takes the older way.

package windows

func init() { TestDeleteatFallback = true }
