package view

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/internal/termtext"
)

const (
	// maxBuffered is how much of a file is kept in memory.
	maxBuffered = 1 << 20

	chunkSize = 48 << 10
)

type contentJSON struct {
	Path     string `json:"path"`
	Encoding string `json:"encoding"`
	Content  string `json:"content"`
}

// Content shows the bytes that read writes: exactly, except on a terminal.
func (v *View) Content(path string, read func(to io.Writer) error) error {
	switch {
	case v.JSON:
		// The encoding depends on the last byte, and a read that fails must print no partial object.
		var content spool
		defer content.close()
		if err := read(&content); err != nil {
			return err
		}
		return v.emitContent(path, &content)
	case v.Out.IsTerminal():
		lines := termtext.NewLineWriter(v.Out, func(line []byte) string { return termtext.EscapeLines(string(line)) })
		defer lines.Flush()
		return read(lines)
	default:
		return read(v.Out)
	}
}

func (v *View) emitContent(path string, content *spool) error {
	object := contentJSON{Path: path, Encoding: "utf-8"}
	if err := eachChunk(content.reader(), func(chunk []byte) {
		if !utf8.Valid(chunk) {
			object.Encoding = "base64"
		}
	}); err != nil {
		return err
	}
	const key = `"content":"`
	before, after, _ := strings.Cut(v.object(object)+"\n", key)
	fmt.Fprint(v.Out, before, key)
	defer fmt.Fprint(v.Out, after)
	if object.Encoding == "base64" {
		buffered := bufio.NewWriterSize(v.Out, chunkSize)
		encoder := base64.NewEncoder(base64.StdEncoding, buffered)
		_, err := io.Copy(encoder, content.reader())
		return errors.Join(err, encoder.Close(), buffered.Flush())
	}
	return eachChunk(content.reader(), func(chunk []byte) {
		quoted := jsonout.Encode(string(chunk), "")
		fmt.Fprint(v.Out, quoted[1:len(quoted)-len("\"\n")])
	})
}

// eachChunk reads content in chunks that never split a UTF-8 character.
func eachChunk(content io.Reader, use func([]byte)) error {
	chunks := bufio.NewScanner(content)
	chunks.Buffer(make([]byte, chunkSize), chunkSize)
	chunks.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		end := len(data)
		for start := end - 1; !atEOF && start >= max(end-utf8.UTFMax, 0); start-- {
			if utf8.RuneStart(data[start]) {
				if !utf8.FullRune(data[start:]) {
					end = start
				}
				break
			}
		}
		if end == 0 {
			return 0, nil, nil
		}
		return end, data[:end], nil
	})
	for chunks.Scan() {
		use(chunks.Bytes())
	}
	return chunks.Err()
}

// spool holds the start of a file in memory, and the rest in a temporary file that has no name.
type spool struct {
	head []byte
	rest *os.File
	size int64 // of rest
}

func (s *spool) Write(data []byte) (n int, err error) {
	if s.rest == nil && len(s.head)+len(data) <= maxBuffered {
		s.head = append(s.head, data...)
		return len(data), nil
	}
	if s.rest == nil {
		if s.rest, err = os.CreateTemp("", "sbx-content-"); err == nil {
			err = os.Remove(s.rest.Name())
		}
	}
	if err == nil {
		n, err = s.rest.Write(data)
		s.size += int64(n)
	}
	if err != nil {
		return n, fmt.Errorf("buffering the file for --json: %w; set TMPDIR, or leave out --json", err)
	}
	return n, nil
}

func (s *spool) reader() io.Reader {
	if s.rest == nil {
		return bytes.NewReader(s.head)
	}
	return io.MultiReader(bytes.NewReader(s.head), io.NewSectionReader(s.rest, 0, s.size))
}

func (s *spool) close() {
	if s.rest != nil {
		_ = s.rest.Close() // it has been read, or is not needed
	}
}
