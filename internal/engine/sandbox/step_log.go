package sandbox

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/docker/go-units"
)

const (
	// headLines are quoted besides the tail, since many programs state the cause first.
	headLines = 20

	// These keep a step that writes for ever from filling the disk, or memory.
	maxLogSize = 256 << 20
	maxLogLine = 1 << 20
)

// stepLog keeps a step's whole output, in case the step fails. It makes a file only
// for output that an error could not quote in full.
type stepLog struct {
	create func() (*os.File, error)

	lines int
	first []string // as many as an error can quote

	file *os.File
	to   *bufio.Writer
	size int
	err  error
}

// add takes a masked line, and the part of it that can be shown.
func (l *stepLog) add(line, shown string) {
	if l.lines++; l.file == nil && l.err == nil && (l.lines > headLines+tailLines || line != shown) {
		if l.file, l.err = l.create(); l.err == nil {
			l.to = bufio.NewWriter(l.file)
			for _, earlier := range l.first {
				l.write(earlier)
			}
		}
	}
	if l.lines <= headLines+tailLines {
		l.first = append(l.first, shown)
	}
	if l.file != nil {
		l.write(line)
	}
}

func (l *stepLog) write(line string) {
	if l.size += len(line) + 1; l.size <= maxLogSize {
		fmt.Fprintln(l.to, line) // Flush reports an error
	}
}

// discard is for a step that succeeded.
func (l *stepLog) discard() {
	if l.file != nil {
		_, _ = l.file.Close(), os.Remove(l.file.Name()) // or else it goes when it is old
	}
}

// keep returns the end of a failed step's error, given the last lines of its output.
func (l *stepLog) keep(tail []string) string {
	text := quoteOutput("last", l.first)
	if l.lines > len(l.first) {
		text = quoteOutput("first", l.first[:headLines]) + quoteOutput("last", tail)
	}
	if l.file != nil {
		l.err = errors.Join(l.to.Flush(), l.file.Close())
	}
	switch {
	case l.err != nil:
		return fmt.Sprintf("%s\nThe rest could not be saved: %v", text, l.err)
	case l.file == nil:
		return text
	case l.size > maxLogSize:
		return fmt.Sprintf("%s\nThe first %s of its output are in:\n  %s", text, units.BytesSize(maxLogSize), l.file.Name())
	default:
		return fmt.Sprintf("%s\nIts whole output is in:\n  %s", text, l.file.Name())
	}
}

func quoteOutput(which string, lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return "\nIts " + which + " output:\n  " + strings.Join(lines, "\n  ")
}
