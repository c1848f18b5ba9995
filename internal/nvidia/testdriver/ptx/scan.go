package ptx

import (
	"regexp"
	"strconv"
	"strings"
)

// tokenPattern matches a comment, a string, a word or a mark. A word is a directive, an opcode, a name or a number.
var tokenPattern = regexp.MustCompile(`//.*|"[^"]*"|-?[\w%$.]+|\S`)

type token struct {
	text string
	line int
}

// scanner hands out a module's tokens. After the last, there is one with no text.
type scanner struct{ tokens []token }

func scan(source string) (s scanner) {
	line := 0
	for text := range strings.Lines(source) {
		line++
		for _, match := range tokenPattern.FindAllString(text, -1) {
			if !strings.HasPrefix(match, "//") {
				s.tokens = append(s.tokens, token{match, line})
			}
		}
	}
	s.tokens = append(s.tokens, token{line: line})
	return s
}

func (s *scanner) peek() string { return s.tokens[0].text }

func (s *scanner) line() int { return s.tokens[0].line }

func (s *scanner) next() string {
	text := s.peek()
	if text == "" {
		refuse(s.line(), "the module ends too early")
	}
	s.tokens = s.tokens[1:]
	return text
}

// accept takes the next token if it is text.
func (s *scanner) accept(text string) bool {
	if s.peek() != text {
		return false
	}
	s.next()
	return true
}

func (s *scanner) expect(text string) {
	if !s.accept(text) {
		s.unexpected(strconv.Quote(text))
	}
}

func (s *scanner) unexpected(want string) {
	line := s.line()
	refuse(line, "want %s, got %q", want, s.next())
}

var wordPattern = regexp.MustCompile(`^-?[\w%$]`)

// word takes an opcode, a name or a number.
func (s *scanner) word() string {
	if !wordPattern.MatchString(s.peek()) {
		s.unexpected("a name or a number")
	}
	return s.next()
}

func (s *scanner) number() int {
	n, err := strconv.Atoi(s.peek())
	if err != nil {
		s.unexpected("a number")
	}
	s.next()
	return n
}

// list takes items that commas separate, and then the mark that ends them.
func list[T any](s *scanner, item func() T, end string) (items []T) {
	for !s.accept(end) {
		if len(items) > 0 && !s.accept(",") {
			s.unexpected(`"," or ` + strconv.Quote(end))
		}
		items = append(items, item())
	}
	return items
}
