package archive

import (
	"bytes"
	"fmt"
)

// This file tells a file's format from its first bytes, so that an error can say what the file is.

// startBytes is how many of them are read.
const startBytes = 512

const (
	byteOrderMark = "\ufeff"
	whiteSpace    = " \t\r\n"
)

// What to do about the formats in which weights are also published.
const (
	aboutPickles = "which only Python can read: get the model's safetensors file, or convert it with safetensors.torch.save_file"
	aboutGGUF    = "which is llama.cpp's format: get the model's safetensors file"
)

// otherFormats describes each by how it starts.
var otherFormats = []struct{ prefix, description string }{
	{"version https://git-lfs", "a Git LFS pointer: run git lfs pull to fetch the file that it stands for"},
	{"PK\x03\x04", "a zip archive, such as the pickle that torch.save writes, " + aboutPickles},
	{"\x80\x02", "a pickle, " + aboutPickles},
	{"\x80\x03", "a pickle, " + aboutPickles},
	{"\x80\x04", "a pickle, " + aboutPickles},
	{"\x80\x05", "a pickle, " + aboutPickles},
	{"GGUF", "a GGUF file, " + aboutGGUF},
	{"\x1f\x8b", "a gzip file: unpack it"},
	{"<", "a web page or other markup: download the file itself, and not the page about it"},
	{"\xff\xfe", "text in UTF-16: an index must be in UTF-8"},
	{"\xfe\xff", "text in UTF-16: an index must be in UTF-8"},
}

// checkFormat returns an error if a file is of a known format other than safetensors.
func checkFormat(start []byte) error {
	if startsAsSafetensors(start) { // its header's length can begin like any of the others
		return nil
	}
	for _, f := range otherFormats {
		if bytes.HasPrefix(trimText(start), []byte(f.prefix)) {
			return fmt.Errorf("it is no safetensors file, but %s", f.description)
		}
	}
	return nil
}

// startsAsSafetensors reports whether a file starts with a length below 4 GiB, and then with JSON or not at all.
func startsAsSafetensors(start []byte) bool {
	if len(start) < 8 || string(start[4:8]) != "\x00\x00\x00\x00" {
		return false
	}
	header := bytes.TrimLeft(start[8:], whiteSpace)
	return len(header) == 0 || header[0] == '{'
}

// isJSON reports whether a file starts as a JSON object does. The length that starts a safetensors file has zeros, and JSON has none.
func isJSON(start []byte) bool {
	return bytes.HasPrefix(trimText(start), []byte("{")) && !bytes.Contains(start, []byte{0})
}

// trimText removes a byte-order mark and white space from the start of text.
func trimText(text []byte) []byte {
	return bytes.TrimLeft(bytes.TrimPrefix(text, []byte(byteOrderMark)), whiteSpace)
}
