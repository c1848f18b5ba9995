package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const asCommand = "TIDYVET_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

// The module has a stand-in for package tensor, since the real one and all that it
// imports would be checked from source. The analyser's own tests use the real one.
func TestItRunsAsACommandAndUnderGoVet(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"go.mod":           "module example.com/app\n\ngo 1.26\n\nrequire gorgonia.org/tensor v0.9.24\n\nreplace gorgonia.org/tensor => ./tensor\n",
		"tensor/go.mod":    "module gorgonia.org/tensor\n",
		"tensor/tensor.go": "package tensor\n\nfunc UsePool() {}\n",
		"bad/bad.go":       "package bad\n\nimport \"gorgonia.org/tensor\"\n\nfunc init() { tensor.UsePool() }\n",
		"good/good.go":     "package good\n\nimport _ \"gorgonia.org/tensor\"\n",
	} {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
	self, err := os.Executable()
	require.NoError(t, err)
	for name, command := range map[string][]string{"command": {self}, "go vet": {"go", "vet", "-vettool=" + self}} {
		t.Run(name, func(t *testing.T) {
			run := func(pattern string) (string, error) {
				cmd := exec.CommandContext(t.Context(), command[0], append(command[1:], pattern)...)
				cmd.Dir, cmd.Env = dir, append(os.Environ(), asCommand+"=1", "GOWORK=off")
				output, err := cmd.CombinedOutput()
				return string(output), err
			}
			output, err := run("./bad")
			assert.Error(t, err)
			assert.Contains(t, output, "bad.go:5:22: tensor.UsePool")

			output, err = run("./good")
			assert.NoError(t, err)
			assert.Empty(t, output)
		})
	}
}
