package self

import "os"

// Emulator returns the path of the emulator that runs this program, or "" if there is none.
//
// qemu-user answers for /proc/self/exe with the program that it runs. It leaves the
// link of a thread to the kernel, which names the emulator.
func Emulator() string {
	program, err := os.Readlink("/proc/self/exe")
	if err != nil {
		return ""
	}
	running, err := os.Readlink("/proc/thread-self/exe")
	if err != nil || running == program {
		return ""
	}
	return running
}
