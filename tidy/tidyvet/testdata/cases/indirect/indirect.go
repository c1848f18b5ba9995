package indirect

import (
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/tidyvet/testdata/cases/layers"
)

func throughAPackageThatIsNotImported() error {
	return tidy.Do(func(*tidy.Scope) error {
		layers.Log.Add(layers.Fresh().Float32s()) // want `since Add stores it in the field rows`
		return nil
	})
}
