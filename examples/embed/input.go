package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// The input is read in groups, so that any amount of it fits in memory.
const groupLines, groupBytes, longestLineBytes = 1024, 1 * mib, 1 * mib

// readGroups calls each with consecutive groups of the lines of in.
func readGroups(in io.Reader, each func([]*line) error) error {
	scanner := bufio.NewScanner(in)
	scanner.Buffer(nil, longestLineBytes)
	var group []*line
	number, size := 1, 0
	for ; scanner.Scan(); number++ {
		text := scanner.Text()
		if number == 1 {
			text = strings.TrimPrefix(text, byteOrderMark)
		}
		if !utf8.ValidString(text) || strings.Contains(text, "\x00") { // UTF-16 is full of zero bytes
			return fmt.Errorf("line %d is not UTF-8 text, or has a zero byte: save the input as UTF-8, or convert it with iconv", number)
		}
		group = append(group, &line{number: number, text: text})
		size += len(text)
		if len(group) == groupLines || size >= groupBytes {
			if err := each(group); err != nil {
				return err
			}
			group, size = nil, 0
		}
	}
	switch err := scanner.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("line %d is over %d MiB: put each text on a line of its own", number, longestLineBytes/mib)
	case err != nil:
		return err
	case number == 2 && len(group) == 1 && strings.Contains(group[0].text, "\r"):
		return errors.New("the lines end in CR alone: save the input with LF or CRLF")
	}
	return each(group)
}
