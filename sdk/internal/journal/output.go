package journal

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

const segmentSuffix = ".log"

func segmentName(start int64) string { return strconv.FormatInt(start, 10) + segmentSuffix }

// Writer appends a job's output. It is not safe for concurrent use.
type Writer struct {
	Create func(name string) (io.WriteCloser, error)
	Remove func(name string)

	// Offset counts all output so far.
	Offset int64

	segments []string
	file     io.WriteCloser
	size     int
}

// Append cannot fail: a full disk must not end the job. What it could not
// write is a gap between offsets, which a reader reports.
func (w *Writer) Append(stderr bool, data []byte) {
	if len(data) == 0 {
		return
	}
	start := w.Offset
	w.Offset += int64(len(data))
	if w.file == nil && !w.begin(segmentName(start)) {
		return
	}
	stream := 1
	if stderr {
		stream = 2
	}
	n, err := w.file.Write(append(fmt.Appendf(nil, "%d %d\n", stream, len(data)), data...))
	if w.size += n; err != nil || w.size >= SegmentSize {
		w.Close()
	}
}

func (w *Writer) begin(name string) bool {
	if len(w.segments) == KeptSegments {
		w.Remove(w.segments[0])
		w.segments = w.segments[1:]
	}
	file, err := w.Create(name)
	if err == nil {
		w.file, w.size, w.segments = file, 0, append(w.segments, name)
	}
	return err == nil
}

// Close ends the current segment.
func (w *Writer) Close() {
	if w.file != nil {
		_ = w.file.Close() // see Append
		w.file = nil
	}
}

// Piece is Data that a job wrote at Offset, or a count of bytes that are gone.
type Piece struct {
	Offset  int64
	Stderr  bool
	Data    []byte
	Dropped int64
}

// Reader follows a job's output.
type Reader struct {
	// Offset is the next byte to pass on.
	Offset int64

	// Read returns a file from a position on, up to [LargestSegment]. One that
	// is gone is empty.
	Read func(name string, from int64) ([]byte, error)

	Emit func(Piece) error

	// The next record is at position in segment, and holds the offset at.
	segment, position, at int64
}

// Advance passes on what is new. The entry must not be newer than names, which
// lists the job's folder.
func (r *Reader) Advance(entry Entry, names []string) error {
	var starts []int64
	for _, name := range names {
		if start, err := strconv.ParseUint(strings.TrimSuffix(name, segmentSuffix), 10, 62); err == nil && name == segmentName(int64(start)) {
			starts = append(starts, int64(start))
		}
	}
	slices.Sort(starts)
	for i, start := range starts {
		if start < r.segment || i+1 < len(starts) && starts[i+1] <= r.Offset {
			continue
		}
		if start > r.segment {
			r.segment, r.position, r.at = start, 0, start
		}
		if err := r.readSegment(); err != nil {
			return err
		}
	}
	if entry.Exit == nil {
		return nil
	}
	return r.skipTo(entry.Exit.Output)
}

// readSegment stops at a record that is unfinished or damaged.
func (r *Reader) readSegment() error {
	rest, err := r.Read(segmentName(r.segment), r.position)
	for err == nil {
		header, body, _ := bytes.Cut(rest, []byte("\n"))
		stream, count, _ := strings.Cut(string(header), " ")
		length, _ := strconv.Atoi(count)
		if stream != "1" && stream != "2" || length <= 0 || length > len(body) {
			return nil
		}
		err = r.pass(stream == "2", body[:length])
		rest, r.position, r.at = body[length:], r.position+int64(len(header)+1+length), r.at+int64(length)
	}
	return err
}

func (r *Reader) pass(stderr bool, data []byte) error {
	if err := r.skipTo(r.at); err != nil || r.Offset-r.at >= int64(len(data)) {
		return err
	}
	piece := Piece{Offset: r.Offset, Stderr: stderr, Data: data[r.Offset-r.at:]}
	r.Offset += int64(len(piece.Data))
	return r.Emit(piece)
}

func (r *Reader) skipTo(offset int64) error {
	if offset <= r.Offset {
		return nil
	}
	gap := Piece{Offset: r.Offset, Dropped: offset - r.Offset}
	r.Offset = offset
	return r.Emit(gap)
}
