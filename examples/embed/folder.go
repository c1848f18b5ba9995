package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tensortidy/tensortidy/examples/embed/bert"
)

const byteOrderMark = "\ufeff"

// readJSON decodes a file of the folder into v. If there is no such file, v keeps its defaults.
func readJSON(folder, name string, v any) error {
	file := filepath.Join(folder, name)
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte(byteOrderMark)), v); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}

// readTokenizer reads the vocabulary, and the settings of transformers and of sentence-transformers.
func readTokenizer(folder string, c bert.Config) (*tokenizer, error) {
	settings := struct {
		Class        string  `json:"tokenizer_class"`
		Lower        bool    `json:"do_lower_case"`
		StripAccents *bool   `json:"strip_accents"` // null means as Lower
		SplitCJK     bool    `json:"tokenize_chinese_chars"`
		Longest      float64 `json:"model_max_length"` // 1e30 means no limit
	}{Class: "BertTokenizer", Lower: true, SplitCJK: true}
	var sentence struct {
		Lower   bool    `json:"do_lower_case"` // false leaves it to the tokenizer
		Longest float64 `json:"max_seq_length"`
	}
	err := errors.Join(readJSON(folder, "tokenizer_config.json", &settings), readJSON(folder, "sentence_bert_config.json", &sentence))
	if err != nil {
		return nil, err
	}
	if strings.TrimSuffix(settings.Class, "Fast") != "BertTokenizer" {
		return nil, fmt.Errorf("%s: tokenizer_class is %q, and only BertTokenizer is supported", folder, settings.Class)
	}
	positions := float64(c.Positions)
	t := &tokenizer{
		lower:        settings.Lower || sentence.Lower,
		stripAccents: *cmp.Or(settings.StripAccents, &settings.Lower),
		splitCJK:     settings.SplitCJK,
		longest:      int(min(cmp.Or(sentence.Longest, settings.Longest, positions), positions)),
	}
	if t.longest < 3 {
		return nil, fmt.Errorf("%s: the longest length is %d tokens, which leaves no room for text", folder, t.longest)
	}
	t.ids, err = readVocabulary(folder, c.Vocabulary)
	return t, err
}

// readVocabulary reads vocab.txt, or else tokenizer.json, which is all that transformers 5 saves. size is the model's.
func readVocabulary(folder string, size int) (map[string]int32, error) {
	var saved struct {
		Added []struct{ Content string } `json:"added_tokens"`
		Model struct{ Vocab map[string]int32 }
	}
	var added map[string]int
	if err := errors.Join(readJSON(folder, "tokenizer.json", &saved), readJSON(folder, "added_tokens.json", &added)); err != nil {
		return nil, err
	}
	tokens := slices.Sorted(maps.Keys(added))
	for _, token := range saved.Added {
		tokens = append(tokens, token.Content)
	}
	for _, token := range tokens {
		if special.FindString(token) != token {
			return nil, fmt.Errorf("%s: the tokenizer has the added token %q, and only BERT's own five are supported", folder, token)
		}
	}

	ids := saved.Model.Vocab
	data, err := os.ReadFile(filepath.Join(folder, "vocab.txt"))
	if err != nil && ids == nil {
		return nil, err
	}
	if err == nil {
		if !utf8.Valid(data) {
			return nil, fmt.Errorf("%s: vocab.txt is not UTF-8", folder)
		}
		ids = map[string]int32{}
		for id, line := range strings.Split(strings.TrimPrefix(string(data), byteOrderMark), "\n") {
			ids[strings.TrimSuffix(line, "\r")] = int32(id)
		}
		delete(ids, "")
	}
	for _, token := range []string{"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"} {
		if _, ok := ids[token]; !ok {
			return nil, fmt.Errorf("%s: the vocabulary has no %s", folder, token)
		}
	}
	if count := 1 + int(slices.Max(slices.Collect(maps.Values(ids)))); count > size {
		return nil, fmt.Errorf("%s: the vocabulary has %d tokens, and config.json has a vocab_size of %d", folder, count, size)
	}
	return ids, nil
}

// pooling is how the hidden states of a text become one vector.
type pooling struct {
	first      bool // take that of [CLS], and not the mean
	normalized bool // scale it to a length of 1
}

// readPooling reads the modules that sentence-transformers runs after the encoder. With none, the vector is the mean.
func readPooling(folder string) (p pooling, err error) {
	var modules []struct{ Type string }
	var settings map[string]any
	if err := errors.Join(readJSON(folder, "modules.json", &modules), readJSON(folder, "1_Pooling/config.json", &settings)); err != nil {
		return p, err
	}
	for _, module := range modules {
		switch path.Ext(module.Type) {
		case ".Transformer":
		case ".Pooling":
			if settings == nil {
				return p, fmt.Errorf("%s: modules.json names a pooling, but 1_Pooling/config.json is missing: download it too", folder)
			}
		case ".Normalize":
			p.normalized = true
		default:
			return p, fmt.Errorf("%s: modules.json has a %s, which is not supported", folder, module.Type)
		}
	}
	var modes []string
	for key, value := range settings {
		if key == "pooling_mode" {
			modes = append(modes, strings.Trim(fmt.Sprint(value), "[]")) // a name, or a list of them
		} else if mode, ok := strings.CutPrefix(key, "pooling_mode_"); ok && value == true {
			modes = append(modes, mode)
		}
	}
	slices.Sort(modes)
	switch mode := strings.Join(modes, " "); mode {
	case "", "mean", "mean_tokens":
	case "cls", "cls_token":
		p.first = true
	default:
		return p, fmt.Errorf("%s: the pooling mode is %q, and only mean and cls are supported", folder, mode)
	}
	return p, nil
}
