package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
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

// The module has stand-ins for Gorgonia's packages, since the real ones and all that they
// import would be checked from source. The analysers' own tests use the real ones.
func TestItRunsAsACommandAndUnderGoVet(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"go.mod": "module example.com/app\n\ngo 1.26\n\nrequire gorgonia.org/tensor v0.9.24\nreplace gorgonia.org/tensor => ./tensor\n" +
			"require gorgonia.org/gorgonia v0.9.18\nreplace gorgonia.org/gorgonia => ./gorgonia\n",
		"gorgonia/go.mod":  "module gorgonia.org/gorgonia\n",
		"gorgonia/g.go":    "package gorgonia\n\nfunc Unconcat() {}\n",
		"bad/split.go":     "package bad\n\nimport G \"gorgonia.org/gorgonia\"\n\nfunc init() { G.Unconcat() }\n",
		"bare/bare.go":     "package bare\n\nimport G \"gorgonia.org/gorgonia\"\n\nfunc init() { G.Unconcat() } //tidyvet:ignore\n",
		"good/split.go":    "package good\n\nimport G \"gorgonia.org/gorgonia\"\n\nfunc init() { G.Unconcat() } //tidyvet:ignore its parts are narrow\n",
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
			run := func(args ...string) (string, error) {
				cmd := exec.CommandContext(t.Context(), command[0], append(command[1:], args...)...)
				cmd.Dir, cmd.Env = dir, append(os.Environ(), asCommand+"=1", "GOWORK=off")
				output, err := cmd.CombinedOutput()
				return string(output), err
			}
			output, err := run("./bad")
			assert.Error(t, err)
			assert.Contains(t, output, "bad.go:5:22: tensor.UsePool")
			assert.Contains(t, output, "split.go:5:17: Unconcat")

			output, err = run("-builder=false", "./bad")
			assert.Error(t, err)
			assert.Contains(t, output, "tensor.UsePool")
			assert.NotContains(t, output, "Unconcat")

			output, err = run("./bare")
			assert.Error(t, err)
			assert.Contains(t, output, "bare.go:5:17: Unconcat")
			assert.Equal(t, 1, strings.Count(output, "this waiver gives no reason"), output)

			output, err = run("-json", "./bad")
			assert.NoError(t, err)
			assert.Contains(t, output, `"tidyvet": [`, "scripts find the reports of ownership under this name")

			output, err = run("./good")
			assert.NoError(t, err)
			assert.Empty(t, output)
		})
	}
}

func TestItsHelpDescribesBothAnalysers(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, "-h")
	cmd.Env = append(os.Environ(), asCommand+"=1")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err)
	for _, want := range []string{"outlive their scope", "a wrong graph", "//tidyvet:ignore", "-json"} {
		assert.Contains(t, string(output), want)
	}
}
