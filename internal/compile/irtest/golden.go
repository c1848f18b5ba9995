package irtest

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

var update = flag.Bool("update", false, "rewrite the expected outputs in the files of irtest.Golden")

// Args are the arguments of a case. One that has no value maps to "true".
type Args map[string]string

// Golden runs transform as a subtest for each case in the file path, or in the *.txt files of the
// directory path, and compares what it returns with the expected output. A file is a series of cases:
//
//	== name argument other=value
//	# A comment says what the case shows.
//	v0: f32[4] external
//	v1: f32[4] = map(v0) {neg($0)}
//	results v1
//	--
//	the expected output, which is usually the transformed program
//
// The program is verified before transform and, since that may change it, afterwards.
// With go test -update, Golden writes the outputs to the files. Read the difference before you commit it.
func Golden(t *testing.T, path string, transform func(t *testing.T, p *ir.Program, args Args) string) {
	t.Helper()
	for _, file := range goldenFiles(t, path) {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		preamble, cases, err := splitCases(string(text))
		require.NoError(t, err, file)
		for i := range cases {
			c := &cases[i]
			t.Run(c.name, func(t *testing.T) {
				p := MustParse(t, c.input)
				got := strings.TrimSpace(transform(t, p, c.args))
				require.NoError(t, p.Verify(), "after the transformation")
				if *update {
					c.want = got
				}
				assert.Equal(t, c.want, got, "in %s; go test -update accepts the new output", file)
			})
		}
		if *update {
			require.NoError(t, os.WriteFile(file, []byte(joinCases(preamble, cases)), 0o644))
		}
	}
}

func goldenFiles(t *testing.T, path string) []string {
	t.Helper()
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		return []string{path}
	}
	files, err := filepath.Glob(filepath.Join(path, "*.txt"))
	require.NoError(t, err)
	require.NotEmpty(t, files, "%s is neither a file of cases nor a directory with *.txt files", path)
	return files
}

// goldenCase is one case of a file.
type goldenCase struct {
	header, name string
	args         Args
	input, want  string
}

const (
	caseMarker   = "\n== "
	outputMarker = "\n--\n"
)

// splitCases returns the text before the first case, and the cases.
func splitCases(text string) (preamble string, cases []goldenCase, err error) {
	sections := strings.Split("\n"+strings.ReplaceAll(text, "\r\n", "\n"), caseMarker)
	if len(sections) == 1 {
		return "", nil, fmt.Errorf("there is no case, which begins with %q", caseMarker[1:])
	}
	for _, section := range sections[1:] {
		header, body, _ := strings.Cut(section, "\n")
		input, want, _ := strings.Cut(body+"\n", outputMarker)
		words := strings.Fields(header)
		if len(words) == 0 {
			return "", nil, fmt.Errorf("case %d has no name", len(cases)+1)
		}
		args := Args{}
		for _, word := range words[1:] {
			key, value, hasValue := strings.Cut(word, "=")
			if !hasValue {
				value = "true"
			}
			args[key] = value
		}
		cases = append(cases, goldenCase{header, words[0], args, strings.TrimSpace(input), strings.TrimSpace(want)})
	}
	return strings.TrimSpace(sections[0]), cases, nil
}

func joinCases(preamble string, cases []goldenCase) string {
	text := preamble + "\n"
	for _, c := range cases {
		text += caseMarker + c.header + "\n" + c.input + outputMarker + c.want + "\n"
	}
	return strings.TrimLeft(text, "\n")
}
