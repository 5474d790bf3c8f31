package mcp

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	// maxText is the size of one result. Clients refuse or cut one of more than 25,000
	// tokens, and a log that is mostly numbers has about two bytes to a token.
	maxText = 48 << 10

	keptHead  = 64 << 10
	keptTail  = 8 << 20 // as much as a job's journal has
	maxPiece  = 32 << 10
	pieceCost = 64 // so that many small writes cannot fill the memory
)

// output is a command's two streams, in the order that they were read. It keeps
// the beginning and the end, and one piece between them counts what was dropped.
type output struct {
	head, tail         []sdk.JobOutput
	headSize, tailSize int
	end                int64
}

// add takes the piece that begins at o.end.
func (o *output) add(piece sdk.JobOutput) {
	if piece.Dropped > 0 {
		o.tail, o.end = append(o.tail, piece), piece.End()
	}
	for data := range slices.Chunk(piece.Data, maxPiece) {
		pieces, size := &o.tail, &o.tailSize
		if len(o.tail) == 0 && o.headSize < keptHead {
			pieces, size = &o.head, &o.headSize
		}
		if last := len(*pieces) - 1; last < 0 || (*pieces)[last].Stderr != piece.Stderr || (*pieces)[last].Dropped > 0 || len((*pieces)[last].Data) >= maxPiece {
			*pieces, *size = append(*pieces, sdk.JobOutput{Offset: o.end, Stderr: piece.Stderr}), *size+pieceCost
		}
		last := &(*pieces)[len(*pieces)-1]
		last.Data, *size, o.end = append(last.Data, data...), *size+len(data), o.end+int64(len(data))
	}
	for o.tailSize > keptTail {
		if oldest := o.tail[0]; oldest.Dropped == 0 {
			o.tailSize -= len(oldest.Data) + pieceCost
		}
		o.tail[0], o.tail = sdk.JobOutput{}, o.tail[1:]
	}
}

// from returns the pieces from an offset on. Later additions do not change them.
func (o *output) from(offset int64) (pieces []sdk.JobOutput) {
	for _, piece := range slices.Concat(o.head, o.tail) {
		if piece.End() <= offset {
			continue
		}
		if piece.Offset > offset {
			pieces, offset = append(pieces, sdk.JobOutput{Offset: offset, Dropped: piece.Offset - offset}), piece.Offset
		}
		if skip := offset - piece.Offset; piece.Dropped > 0 {
			piece.Dropped -= skip
		} else {
			piece.Data = piece.Data[skip:]
		}
		piece.Offset = offset
		pieces, offset = append(pieces, piece), piece.End()
	}
	return pieces
}

// streams joins the pieces of each stream.
func streams(pieces []sdk.JobOutput) (stdout, stderr string, dropped int64) {
	var out, err strings.Builder
	for _, piece := range pieces {
		if dropped += piece.Dropped; piece.Stderr {
			err.Write(piece.Data)
		} else {
			out.Write(piece.Data)
		}
	}
	return out.String(), err.String(), dropped
}

// firstBytes returns the pieces that hold the first n bytes, less a character that
// they end in the middle of.
func firstBytes(pieces []sdk.JobOutput, n int) (first []sdk.JobOutput) {
	for _, piece := range pieces {
		if n <= 0 {
			break
		}
		piece.Data = piece.Data[:min(n, len(piece.Data))]
		first, n = append(first, piece), n-len(piece.Data)
	}
	var tip []byte // of the last stream, which a character may reach over several pieces
	for _, piece := range slices.Backward(first) {
		if piece.Dropped > 0 || piece.Stderr != first[len(first)-1].Stderr || len(tip) >= utf8.UTFMax {
			break
		}
		tip = slices.Concat(piece.Data[max(0, len(piece.Data)-utf8.UTFMax):], tip)
	}
	for extra := len(tip) - len(beginning(string(tip), len(tip))); extra > 0; extra-- {
		last := &first[len(first)-1]
		if last.Data = last.Data[:len(last.Data)-1]; len(last.Data) == 0 {
			first = first[:len(first)-1]
		}
	}
	return first
}

// beginning is up to n bytes of text, and does not end in the middle of a character.
func beginning(text string, n int) string {
	text = text[:min(n, len(text))]
	for i := len(text) - 1; i >= max(0, len(text)-utf8.UTFMax); i-- {
		if utf8.RuneStart(text[i]) {
			if !utf8.FullRuneInString(text[i:]) {
				return text[:i]
			}
			break
		}
	}
	return text
}

// ending is up to n bytes of the end of text, and does not begin in the middle of a character.
func ending(text string, n int) string {
	start := max(0, len(text)-n)
	for limit := min(len(text), start+utf8.UTFMax-1); start > 0 && start < limit && !utf8.RuneStart(text[start]); {
		start++
	}
	return text[start:]
}

// abridge keeps about n bytes of a text's two ends, and says what is missing between them.
func abridge(text string, n int) string {
	const marker = 64 // a cut of less would make it longer
	if len(text) <= n+marker {
		return text
	}
	head, tail := beginning(text, n/2), ending(text, n/2)
	return head + fmt.Sprintf("\n[… %d bytes left out …]\n", len(text)-len(head)-len(tail)) + tail
}

// fitting shrinks n until the result has at most maxText bytes. That has to be
// tried, since JSON takes up to six bytes for one.
func fitting(result func(n int) string) string {
	for n := maxText; ; {
		encoded := result(n)
		if len(encoded) <= maxText || n == 0 {
			return encoded
		}
		n = int(0.98 * float64(n) * maxText / float64(len(encoded)))
	}
}
