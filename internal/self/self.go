// Package self starts the running program again, as a child process.
//
// Under an emulator such as qemu-user, the program's file is for another processor, and
// the kernel refuses to run it. So the child is started through the same emulator.
package self

import (
	"os"
	"os/exec"
)

// Command returns a command that runs this program with args.
func Command(args ...string) (*exec.Cmd, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	// In a container the emulator may be the host's, which the kernel then supplies by itself.
	if emulator, err := exec.LookPath(Emulator()); err == nil {
		return exec.Command(emulator, append([]string{program}, args...)...), nil
	}
	return exec.Command(program, args...), nil
}
