package main

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// tokenizer turns text into ids, as transformers' BertTokenizer does.
// The two differ on about 600 rare marks, punctuation signs and capitals, since they have other versions of Unicode's tables.
type tokenizer struct {
	ids                           map[string]int32
	lower, stripAccents, splitCJK bool
	longest                       int // the most ids of one text, with [CLS] and [SEP]
}

// special matches the tokens that stand for themselves wherever they are in a text.
var special = regexp.MustCompile(`\[(PAD|UNK|CLS|SEP|MASK)\]`)

// encode returns the ids of text, between [CLS] and [SEP]. It reports whether it had to cut off the end.
func (t *tokenizer) encode(text string) (ids []int32, isCut bool) {
	ids = []int32{t.ids["[CLS]"]}
	for text != "" && len(ids) < t.longest {
		start, end := len(text), len(text)
		if at := special.FindStringIndex(text); at != nil {
			start, end = at[0], at[1]
		}
		for word := range strings.FieldsSeq(t.normalize(text[:start])) {
			if len(ids) >= t.longest {
				break
			}
			ids = t.appendPieces(ids, word)
		}
		if start < end {
			ids = append(ids, t.ids[text[start:end]])
		}
		text = text[end:]
	}
	kept := min(len(ids), t.longest-1)
	return append(ids[:kept], t.ids["[SEP]"]), kept < len(ids)
}

// normalize drops control characters, and accents and capitals if the model has none.
// It puts spaces around each character that is a word by itself.
func (t *tokenizer) normalize(text string) string {
	if t.stripAccents {
		text = norm.NFD.String(text)
	}
	var b strings.Builder
	for _, r := range text {
		switch {
		case r == '\t' || r == '\n' || r == '\r':
			b.WriteByte(' ')
		case r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co): // dropped
		case t.stripAccents && unicode.Is(unicode.Mn, r): // dropped
		case isPunctuation(r) || t.splitCJK && unicode.Is(ideographs, r):
			b.WriteString(" " + string(r) + " ")
		case t.lower && r == 'İ': // the one capital whose lower case is two characters
			b.WriteString("i\u0307")
		case t.lower:
			b.WriteRune(unicode.ToLower(r))
		default:
			b.WriteRune(r)
		}
	}
	return b.String()
}

// appendPieces splits word from the left into the longest pieces that the vocabulary has, where all but the first begin with ##.
// A word that cannot be split, or has over 100 characters, is one [UNK].
func (t *tokenizer) appendPieces(ids []int32, word string) []int32 {
	if utf8.RuneCountInString(word) > 100 {
		return append(ids, t.ids["[UNK]"])
	}
	before, prefix := len(ids), ""
	for end := len(word); word != ""; {
		if end == 0 {
			return append(ids[:before], t.ids["[UNK]"])
		}
		id, ok := t.ids[prefix+word[:end]]
		if !ok {
			end--
			continue
		}
		ids = append(ids, id)
		word, prefix = word[end:], "##"
		end = len(word)
	}
	return ids
}

// isPunctuation counts ASCII's symbols, such as $ and +, as BERT does.
func isPunctuation(r rune) bool {
	return unicode.IsPunct(r) || r < utf8.RuneSelf && unicode.IsSymbol(r)
}

// ideographs are the CJK characters that transformers splits. Kana and Hangul are not among them.
var ideographs = &unicode.RangeTable{
	R16: []unicode.Range16{
		{Lo: 0x3400, Hi: 0x4DBF, Stride: 1},
		{Lo: 0x4E00, Hi: 0x9FFF, Stride: 1},
		{Lo: 0xF900, Hi: 0xFAFF, Stride: 1},
	},
	R32: []unicode.Range32{
		{Lo: 0x20000, Hi: 0x2A6DF, Stride: 1},
		{Lo: 0x2A700, Hi: 0x2B81F, Stride: 1},
		{Lo: 0x2B920, Hi: 0x2CEAF, Stride: 1}, // transformers starts here, and not at its block's 0x2B820
		{Lo: 0x2F800, Hi: 0x2FA1F, Stride: 1},
	},
}
