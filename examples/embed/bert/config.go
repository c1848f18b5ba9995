// Package bert builds a BERT encoder from a folder in the layout of Hugging Face's transformers,
// such as all-MiniLM-L6-v2 or bert-base-uncased.
package bert

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Config is the part of a model's config.json that decides what its encoder computes.
type Config struct {
	ModelType    string  `json:"model_type"`
	Activation   string  `json:"hidden_act"`
	PositionType string  `json:"position_embedding_type"`
	IsDecoder    bool    `json:"is_decoder"`
	Vocabulary   int     `json:"vocab_size"`
	Positions    int     `json:"max_position_embeddings"`
	TokenTypes   int     `json:"type_vocab_size"`
	Layers       int     `json:"num_hidden_layers"`
	Heads        int     `json:"num_attention_heads"`
	Width        int     `json:"hidden_size"`
	Intermediate int     `json:"intermediate_size"`
	Eps          float64 `json:"layer_norm_eps"`
}

// ReadConfig reads the config.json in folder. A missing key has transformers' default.
// It is an error if the file describes a model that [Config.Encoder] does not compute.
func ReadConfig(folder string) (Config, error) {
	path := filepath.Join(folder, "config.json")
	data, err := os.ReadFile(path)
	if err != nil {
		return Config{}, err
	}
	c := Config{
		ModelType: "bert", Activation: "gelu", PositionType: "absolute",
		Vocabulary: 30522, Positions: 512, TokenTypes: 2,
		Layers: 12, Heads: 12, Width: 768, Intermediate: 3072, Eps: 1e-12,
	}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &c); err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	if err := c.check(); err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// check refuses the variants of BERT, which often have the same tensors and would give wrong numbers with no error.
func (c Config) check() error {
	switch {
	case c.ModelType != "bert":
		return fmt.Errorf(`model_type is %q, and only "bert" is supported`, c.ModelType)
	case c.Activation != "gelu":
		return fmt.Errorf(`hidden_act is %q, and only "gelu" is supported`, c.Activation)
	case c.PositionType != "absolute":
		return fmt.Errorf(`position_embedding_type is %q, and only "absolute" is supported`, c.PositionType)
	case c.IsDecoder:
		return errors.New("is_decoder is true, and only an encoder is supported")
	case min(c.Vocabulary, c.Positions, c.TokenTypes, c.Layers, c.Heads, c.Width, c.Intermediate) < 1 || c.Eps <= 0:
		return fmt.Errorf("every size and layer_norm_eps must be positive: %+v", c)
	case c.Width%c.Heads != 0:
		return fmt.Errorf("num_attention_heads is %d, which does not divide the hidden_size of %d", c.Heads, c.Width)
	}
	return nil
}
