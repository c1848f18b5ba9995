package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"golang.org/x/text/unicode/norm"
)

const (
	mostBytes   = 64 << 20
	mostLetters = 512 // rarer ones count as one
)

// corpus is a text as positions in its alphabet.
type corpus struct {
	alphabet []rune
	ids      []uint16
	rare     int // the letters that are not in the alphabet
}

// readText takes UTF-8, or UTF-16 with a byte-order mark, with any line ends.
func readText(name string) (string, error) {
	f, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()                       // it is only read
	if info, err := f.Stat(); err == nil && info.IsDir() { // Windows would say "Incorrect function"
		return "", fmt.Errorf("%s is a directory", name)
	}
	raw, err := io.ReadAll(io.LimitReader(transform.NewReader(f, encoding.BOMOverride(encoding.UTF8.NewDecoder())), mostBytes+1))
	if err != nil {
		return "", err
	}
	if len(raw) > mostBytes {
		return "", fmt.Errorf("%s has over %d MiB of text: give a part of it", name, mostBytes>>20)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(norm.NFC.String(string(raw)))
	if at := strings.IndexAny(text, "\x00\uFFFD"); at >= 0 {
		return "", fmt.Errorf("line %d of %s is not UTF-8 text, or has the U+FFFD that a bad conversion leaves: save the file as UTF-8", 1+strings.Count(text[:at], "\n"), name)
	}
	switch letters := len([]rune(text)); {
	case strings.TrimSpace(text) == "":
		return "", fmt.Errorf("%s is empty", name)
	case letters <= window:
		return "", fmt.Errorf("%s is too short: it has %d characters, and the model needs at least %d", name, letters, window+1)
	}
	return text, nil
}

// story makes up a text with words to spell, and a name to remember from one clause to the next.
func story() string {
	r := rand.New(rand.NewPCG(1, 1))
	pick := func(words string) string {
		list := strings.Split(words, ",")
		return list[r.IntN(len(list))]
	}
	var b strings.Builder
	for range 4000 {
		animal := pick("fox,heron,otter,badger,wren,hare")
		fmt.Fprintf(&b, "The %s %s %s the %s, and then the %s %s.\n", pick("quick,sleepy,young,grey"), animal,
			pick("crosses,watches,circles,finds"), pick("river,meadow,old bridge,orchard"), animal, pick("rests,sings,goes home,waits"))
	}
	return b.String()
}

func newCorpus(text string) (c corpus) {
	counts := map[rune]int{}
	for _, letter := range text {
		counts[letter]++
	}
	c.alphabet = slices.SortedFunc(maps.Keys(counts), func(a, b rune) int { return cmp.Or(counts[b]-counts[a], int(a-b)) })
	if len(c.alphabet) > mostLetters {
		c.rare = len(c.alphabet) - (mostLetters - 1)
		c.alphabet = c.alphabet[:mostLetters-1]
	}
	if c.rare > 0 || len(c.alphabet) == 1 { // a softmax needs a choice
		c.alphabet = append(c.alphabet, unicode.ReplacementChar)
	}
	ids := map[rune]uint16{}
	for id, letter := range c.alphabet {
		ids[letter] = uint16(id)
	}
	for _, letter := range text {
		id, ok := ids[letter]
		if !ok {
			id = mostLetters - 1
		}
		c.ids = append(c.ids, id)
	}
	return c
}

// spell writes a control character as its replacement, so that a sample cannot steer the terminal.
func (c corpus) spell(ids []int) string {
	var b strings.Builder
	for _, id := range ids {
		letter := c.alphabet[id]
		if !unicode.IsGraphic(letter) && letter != '\n' && letter != '\t' {
			letter = unicode.ReplacementChar
		}
		b.WriteRune(letter)
	}
	return b.String()
}
