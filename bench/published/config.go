package published

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
)

// ReadConfig reads a model's sizes from the config.json in folder.
func ReadConfig[T GPT2 | ResNet | MobileNet](folder string) (T, error) {
	var config T
	path := filepath.Join(folder, "config.json")
	data, err := os.ReadFile(path)
	if err != nil {
		return config, err
	}
	if err := json.Unmarshal(data, &config); err != nil {
		return config, fmt.Errorf("%s: %w", path, err)
	}
	return config, nil
}
