package gc

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/tensortidy/tensortidy/internal/units"
)

// fromEnv returns the defaults as the environment changes them, and an error
// for each variable that it ignored.
func fromEnv(getenv func(string) string) (c Config, errs []error) {
	c = defaults
	errs = append(errs, readEnv(getenv, "TIDY_GC_LOWER", &c.LowerBound, units.ParseBytes)...)
	errs = append(errs, readEnv(getenv, "TIDY_GC_UPPER", &c.UpperBound, units.ParseBytes)...)
	errs = append(errs, readEnv(getenv, "TIDY_GC_DELAY", &c.Delay, parseDelay)...)
	if c.LowerBound > c.UpperBound {
		errs = append(errs, fmt.Errorf("gc: ignoring TIDY_GC_LOWER and TIDY_GC_UPPER: the lower bound, %d, would be above the upper, %d",
			c.LowerBound, c.UpperBound))
		c.LowerBound, c.UpperBound = defaults.LowerBound, defaults.UpperBound
	}
	return c, errs
}

func readEnv[T any](getenv func(string) string, name string, into *T, parse func(string) (T, error)) []error {
	text := strings.ToLower(strings.TrimSpace(getenv(name)))
	if text == "" {
		return nil
	}
	v, err := parse(text)
	if err != nil {
		return []error{fmt.Errorf("gc: ignoring %s=%s: %w", name, getenv(name), err)}
	}
	*into = v
	return nil
}

func parseDelay(text string) (time.Duration, error) {
	d, err := time.ParseDuration(regexp.MustCompile(`\s*([a-zµ]+)\s*`).ReplaceAllString(text, "$1"))
	if err != nil || d < 0 {
		return 0, errors.New("want a duration with its unit, such as 250ms or 2s")
	}
	return d, nil
}
