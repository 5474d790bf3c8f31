package hclscan

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf16"
	"unicode/utf8"
)

const maxFileSize = 16 << 20

// ErrTooLarge is the error for a file over the size limit.
var ErrTooLarge = errors.New("it is larger than the limit of 16 MiB")

// ReadFile reads a file up to the size limit. It also reads pipes,
// so that a variable file need not touch the disk.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(content) > maxFileSize {
		return nil, ErrTooLarge
	}
	return content, err
}

// CleanText returns raw as UTF-8 with LF line ends and no byte order mark.
func CleanText(raw []byte) ([]byte, error) {
	if len(raw) > maxFileSize {
		return nil, ErrTooLarge
	}
	text := raw
	if order := utf16Order(raw); order != nil {
		if len(raw)%2 != 0 {
			return nil, errors.New("it looks like UTF-16 but ends in half a character; save it as UTF-8")
		}
		units := make([]uint16, len(raw)/2)
		for i := range units {
			units[i] = order.Uint16(raw[2*i:])
		}
		text = []byte(string(utf16.Decode(units)))
	}
	text = bytes.TrimLeft(text, "\ufeff")
	if bytes.IndexByte(text, 0) >= 0 || !utf8.Valid(text) {
		for i, line := range bytes.Split(text, []byte("\n")) {
			if bytes.IndexByte(line, 0) >= 0 || !utf8.Valid(line) {
				return nil, fmt.Errorf("line %d holds bytes that are not text; save it as UTF-8", i+1)
			}
		}
	}
	if bytes.IndexByte(text, '\n') < 0 {
		// With CR alone, a first comment would swallow the whole file.
		return bytes.ReplaceAll(text, []byte("\r"), []byte("\n")), nil
	}
	return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), nil
}

// utf16Order is nil unless raw is UTF-16. Without a byte order mark, that
// shows in the first character, which the syntax makes ASCII.
func utf16Order(raw []byte) binary.ByteOrder {
	switch {
	case len(raw) < 2:
		return nil
	case raw[0] == 0xff && raw[1] == 0xfe, raw[0] != 0 && raw[1] == 0:
		return binary.LittleEndian
	case raw[0] == 0xfe && raw[1] == 0xff, raw[0] == 0 && raw[1] != 0:
		return binary.BigEndian
	default:
		return nil
	}
}
