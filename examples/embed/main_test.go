package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/examples/embed/bert"
	"github.com/tensortidy/tensortidy/tidy/model"
)

const tiny = "testdata/tiny"

// answers are those of transformers, from testdata/make.py.
type answers struct {
	Lines      []string
	Tokenizers []struct {
		Settings json.RawMessage
		IDs      [][]int32
	}
	Mean, Normalized, First [][]float32
}

func (a answers) input() string { return strings.Join(a.Lines, "\n") + "\n" }

func readAnswers(t *testing.T) (a answers) {
	require.NoError(t, readJSON("testdata", "want.json", &a))
	require.NotEmpty(t, a.Lines)
	return a
}

// files are changes to the tiny model's folder, by name. An empty text removes the file.
type files map[string]string

func (f files) folder(t *testing.T) string {
	folder := t.TempDir()
	require.NoError(t, os.CopyFS(folder, os.DirFS(tiny)))
	for name, text := range f {
		if text == "" {
			require.NoError(t, os.Remove(filepath.Join(folder, name)))
		} else {
			require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
		}
	}
	return folder
}

func tinyFile(t *testing.T, name string) string {
	data, err := os.ReadFile(filepath.Join(tiny, name))
	require.NoError(t, err)
	return string(data)
}

func optionsFor(folder string) options { return options{folder: folder, top: 5, memory: 1024} }

func output(t *testing.T, o options, input string) (string, error) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	var out strings.Builder
	err := run(t.Context(), o, strings.NewReader(input), &out, log.New(io.Discard, "", 0))
	return out.String(), err
}

func requireVectors(t *testing.T, want [][]float32, folder, input string) {
	t.Helper()
	out, err := output(t, optionsFor(folder), input)
	require.NoError(t, err)
	rows := slices.Collect(strings.Lines(out))
	require.Len(t, rows, len(want))
	for i, row := range rows {
		var got []float32
		require.NoError(t, json.Unmarshal([]byte("["+strings.ReplaceAll(row, " ", ",")+"]"), &got))
		require.InDeltaSlice(t, want[i], got, 2e-5, "line %d", i+1)
	}
}

func TestIDsAreThoseOfTransformers(t *testing.T) {
	want := readAnswers(t)
	config, err := bert.ReadConfig(tiny)
	require.NoError(t, err)
	for _, c := range want.Tokenizers {
		tokenizer, err := readTokenizer(files{"tokenizer_config.json": string(c.Settings)}.folder(t), config)
		require.NoError(t, err)
		for i, text := range want.Lines {
			ids, _ := tokenizer.encode(text)
			require.Equal(t, c.IDs[i], ids, "%s: %+q", c.Settings, text)
		}
	}
}

func TestLongestLength(t *testing.T) {
	for want, f := range map[int]files{
		44: {},
		48: {"sentence_bert_config.json": "", "tokenizer_config.json": `{"model_max_length": 1000000000000000019884624838656}`},
		10: {"sentence_bert_config.json": "", "tokenizer_config.json": `{"model_max_length": 10}`},
	} {
		tokenizer, err := readTokenizer(f.folder(t), bert.Config{Positions: 48, Vocabulary: 1000})
		require.NoError(t, err)
		for extra := range 2 {
			ids, isCut := tokenizer.encode(strings.Repeat("cat ", want-2+extra))
			require.Len(t, ids, want)
			require.Equal(t, extra == 1, isCut)
		}
	}
}

func TestVectorsAreThoseOfTransformers(t *testing.T) {
	want := readAnswers(t)
	requireVectors(t, want.Normalized, tiny, want.input())
	bare := files{"modules.json": "", "1_Pooling/config.json": "", "tokenizer_config.json": ""}
	requireVectors(t, want.Mean, bare.folder(t), want.input())
	for _, pooling := range []string{`{"pooling_mode_cls_token": true}`, `{"pooling_mode": "cls"}`} {
		requireVectors(t, want.First, files{"modules.json": "", "1_Pooling/config.json": pooling}.folder(t), want.input())
	}
}

func TestOrderIsKeptAcrossBatchesAndGroups(t *testing.T) {
	want := readAnswers(t)
	copies := groupLines/len(want.Lines) + 2
	requireVectors(t, slices.Repeat(want.Normalized, copies), tiny, strings.Repeat(want.input(), copies))
	requireVectors(t, nil, tiny, "")
}

func TestByteOrderMarkAndCRLFChangeNothing(t *testing.T) {
	want := readAnswers(t)
	windows := func(text string) string { return byteOrderMark + strings.ReplaceAll(text, "\n", "\r\n") }
	f := files{}
	for _, name := range []string{"config.json", "vocab.txt", "tokenizer_config.json", "sentence_bert_config.json", "modules.json", "1_Pooling/config.json"} {
		f[name] = windows(tinyFile(t, name))
	}
	requireVectors(t, want.Normalized, f.folder(t), windows(want.input()))
}

func TestVocabularyOfTokenizerJSON(t *testing.T) {
	want := readAnswers(t)
	ids, err := readVocabulary(tiny, 1000)
	require.NoError(t, err)
	vocabulary, err := json.Marshal(ids)
	require.NoError(t, err)
	saved := fmt.Sprintf(`{"added_tokens": [{"content": "[PAD]"}], "model": {"vocab": %s}}`, vocabulary)
	requireVectors(t, want.Normalized, files{"vocab.txt": "", "tokenizer.json": saved}.folder(t), want.input())
}

func TestNamesOfOlderFiles(t *testing.T) {
	weights, err := model.Open(tiny, G.Float32)
	require.NoError(t, err)
	renamed := model.New(G.Float32)
	older := strings.NewReplacer("LayerNorm.weight", "LayerNorm.gamma", "LayerNorm.bias", "LayerNorm.beta")
	for _, name := range weights.Names() {
		value, err := weights.Get(name)
		require.NoError(t, err)
		require.NoError(t, renamed.Set("bert."+older.Replace(name), value))
	}
	folder := files{}.folder(t)
	require.NoError(t, errors.Join(renamed.Save(filepath.Join(folder, "model.safetensors")), renamed.Close(), weights.Close()))
	want := readAnswers(t)
	requireVectors(t, want.Normalized, folder, want.input())
}

func TestMeanWithNoMask(t *testing.T) {
	config, err := bert.ReadConfig(tiny)
	require.NoError(t, err)
	weights, err := model.Open(tiny, G.Float32)
	require.NoError(t, err)
	encode, err := config.Encoder(weights.Names())
	require.NoError(t, err)
	mean := weights.Func(func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
		return G.Nodes{G.Must(bert.MeanPooled(G.Must(encode(g, in[0], nil)), nil))}, nil
	})
	want := readAnswers(t)
	for i, ids := range want.Tokenizers[0].IDs[:3] {
		out, err := mean.Call(t.Context(), padded([]*line{{ids: ids}}, len(ids))[0])
		require.NoError(t, err)
		require.InDeltaSlice(t, want.Mean[i], out[0].Data(), 2e-5)
	}
	require.NoError(t, weights.Close())
}

func TestNearest(t *testing.T) {
	want := readAnswers(t)
	var rows []string
	for i, vector := range want.Normalized {
		var product float32
		for j, x := range vector {
			product += x * want.Normalized[0][j]
		}
		rows = append(rows, fmt.Sprintf("%.4f\t%d\t%s\n", product, i+1, want.Lines[i]))
	}
	slices.Sort(rows)
	slices.Reverse(rows)
	o := optionsFor(files{"modules.json": ""}.folder(t)) // so the vectors are not of length 1
	o.nearest, o.top = want.Lines[0], 3
	out, err := output(t, o, byteOrderMark+want.input())
	require.NoError(t, err)
	require.Equal(t, strings.Join(rows[:3], ""), out)
}

func TestReadsAFileAndReportsProgress(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	o := optionsFor(files{"lines.txt": "cat\n" + strings.Repeat("dog ", 50)}.folder(t))
	o.files = []string{filepath.Join(o.folder, "lines.txt")}
	var progress bytes.Buffer
	require.NoError(t, run(t.Context(), o, nil, io.Discard, log.New(&progress, "", 0)))
	require.Regexp(t, `embedded 2 lines in .* s, and cut 1 of them to 44 tokens`, progress.String())
}

func TestTooLittleMemoryGivesTheLeast(t *testing.T) {
	o := optionsFor(tiny)
	o.memory = 10
	_, err := output(t, o, "cat")
	require.Error(t, err)
	least := regexp.MustCompile(`the least that works is -memory (\w+)`).FindStringSubmatch(err.Error())
	require.NotNil(t, least, err)
	o.memory, err = parseMiB(least[1])
	require.NoError(t, err)
	o.memory += 32 // a second try in one process starts larger, and most of all with the race detector
	_, err = output(t, o, "cat")
	require.NoError(t, err)
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]int{"300": 300, "300MiB": 300, "2GiB": 2048, "2GB": 0, "-1": 0, "1073741824": 0} {
		got, err := parseMiB(text)
		require.Equal(t, want, got, text)
		require.Equal(t, want == 0, err != nil, text)
	}
}

func TestRefusesInput(t *testing.T) {
	for input, want := range map[string]string{
		"cat\ncaf\xe9\n":         "line 2 is not UTF-8",
		"\xff\xfec\x00a\x00":     "line 1 is not UTF-8",
		"c\x00a\x00":             "line 1 is not UTF-8",
		"cat\rdog\r":             "CR alone",
		strings.Repeat("a", mib): "line 1 is over 1 MiB",
	} {
		_, err := output(t, optionsFor(tiny), input)
		require.ErrorContains(t, err, want)
	}
	_, err := output(t, optionsFor(""), "")
	require.ErrorContains(t, err, "https://huggingface.co/")
}

func TestRefusesWhatItWouldComputeWrongly(t *testing.T) {
	config := func(entry string) files {
		return files{"config.json": strings.TrimSuffix(tinyFile(t, "config.json"), "}\n") + "," + entry + "}"}
	}
	for want, f := range map[string]files{
		`model_type is "roberta"`:                   config(`"model_type": "roberta"`),
		`hidden_act is "relu"`:                      config(`"hidden_act": "relu"`),
		`position_embedding_type is "relative_key"`: config(`"position_embedding_type": "relative_key"`),
		"is_decoder":                                config(`"is_decoder": true`),
		"must be positive":                          config(`"num_attention_heads": 0`),
		"does not divide":                           config(`"num_attention_heads": 5`),
		"a vocab_size of 10":                        config(`"vocab_size": 10`),
		"encoder.layer.2.":                          config(`"num_hidden_layers": 3`),
		"BertJapaneseTokenizer":                     {"tokenizer_config.json": `{"tokenizer_class": "BertJapaneseTokenizer"}`},
		`added token "covid"`:                       {"added_tokens.json": `{"covid": 300}`},
		`added token "<q>"`:                         {"tokenizer.json": `{"added_tokens": [{"content": "<q>"}]}`},
		"vocab.txt":                                 {"vocab.txt": ""},
		"has no [UNK]":                              {"vocab.txt": "[PAD]\n"},
		"models.Dense":                              {"modules.json": `[{"type": "sentence_transformers.models.Dense"}]`},
		"1_Pooling/config.json is missing":          {"1_Pooling/config.json": ""},
		`"max_tokens mean_tokens"`:                  {"1_Pooling/config.json": `{"pooling_mode_mean_tokens": true, "pooling_mode_max_tokens": true}`},
	} {
		_, err := output(t, optionsFor(f.folder(t)), "cat")
		require.ErrorContains(t, err, want)
	}
}
