package termtext

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"golang.org/x/term"
)

// Stream is stdout or stderr. It remembers its first failure, so that a command
// whose output was lost does not exit with 0.
type Stream struct {
	file    *os.File
	failure atomic.Pointer[error]
}

// NewStream wraps file.
func NewStream(file *os.File) *Stream { return &Stream{file: file} }

func (s *Stream) Write(data []byte) (int, error) {
	n, err := s.file.Write(data)
	if err != nil {
		s.failure.CompareAndSwap(nil, &err)
	}
	return n, err
}

// Failure returns the first error of a write.
func (s *Stream) Failure() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// IsTerminal reports whether the stream is a terminal.
func (s *Stream) IsTerminal() bool { return term.IsTerminal(int(s.file.Fd())) }

// Size is the terminal's size, or 80 by 24 if that is unknown.
func (s *Stream) Size() (columns, rows int) {
	columns, rows, err := term.GetSize(int(s.file.Fd()))
	if err != nil || columns == 0 || rows == 0 {
		return 80, 24
	}
	return columns, rows
}

// Width is the terminal's width, or zero if the stream is not a terminal.
func (s *Stream) Width() int {
	if !s.IsTerminal() {
		return 0
	}
	columns, _ := s.Size()
	return columns
}

// maxLine bounds what a LineWriter buffers.
const maxLine = 64 << 10

// LineWriter writes whole lines, so that several writers can share a stream.
type LineWriter struct {
	to      io.Writer
	format  func(line []byte) string
	pending []byte
}

// NewLineWriter returns a writer that passes each line, without its newline, through format.
func NewLineWriter(to io.Writer, format func(line []byte) string) *LineWriter {
	return &LineWriter{to: to, format: format}
}

// Prefixed returns a writer that puts a sandbox's name before each line.
func Prefixed(to io.Writer, name string) *LineWriter {
	prefix := Escape(name) + " | "
	return &LineWriter{to: to, format: func(line []byte) string { return prefix + string(line) }}
}

func (w *LineWriter) Write(data []byte) (int, error) {
	w.pending = append(w.pending, data...)
	var whole bytes.Buffer
	for {
		line, rest, found := bytes.Cut(w.pending, []byte("\n"))
		if !found && len(line) < maxLine {
			break
		}
		whole.WriteString(w.format(line) + "\n")
		w.pending = rest
	}
	if _, err := whole.WriteTo(w.to); err != nil {
		return 0, err
	}
	return len(data), nil
}

// Flush ends an unfinished line. A failure shows in the Stream.
func (w *LineWriter) Flush() {
	if len(w.pending) > 0 {
		fmt.Fprintln(w.to, w.format(w.pending))
		w.pending = nil
	}
}
