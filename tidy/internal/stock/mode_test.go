package stock

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMachinesKeepTheirModesUntilTheUserSetsTheFlag(t *testing.T) {
	flag := new(bool)
	trainer, evaluator := ClaimMode(flag, true), ClaimMode(flag, false)
	modes := func() [2]bool { return [2]bool{trainer.Training(), evaluator.Training()} }
	require.Equal(t, [2]bool{true, false}, modes())

	*flag = true // as SetTraining does; the flag already read as true
	require.Equal(t, [2]bool{true, true}, modes())
	require.False(t, ClaimMode(flag, false).Training(), "a machine that is made later has its own mode")
	*flag = false
	require.Equal(t, [2]bool{false, false}, modes())

	ClaimMode(flag, true)
	require.Equal(t, [2]bool{true, false}, modes(), "a new training machine undoes the calls")
}
