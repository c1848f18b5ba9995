package engine

import (
	"runtime"
	"sync"
)

// inTensor begins the names of package tensor's functions.
const inTensor = "gorgonia.org/tensor."

var callerNames sync.Map // by program counter

// callerName returns the name of the function so many calls above its caller. It tells
// apart the uses that package tensor has for one method of an engine.
func callerName(above int) string {
	var pc [1]uintptr
	runtime.Callers(above+2, pc[:])
	name, known := callerNames.Load(pc[0])
	if !known {
		frame, _ := runtime.CallersFrames([]uintptr{pc[0]}).Next()
		name = frame.Function
		callerNames.Store(pc[0], name)
	}
	return name.(string)
}
