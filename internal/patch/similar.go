package patch

import (
	"hash/fnv"
	"io"
	"maps"
	"slices"
	"strings"
)

// Sketch summarises a text, to measure how similar two texts are. It says how many of
// the bytes are in lines of each hash.
type Sketch struct {
	lines []weight // by hash
	size  int
}

type weight struct{ hash, bytes uint32 }

// NewSketch takes a text of at most [MaxText] bytes.
func NewSketch(text string) Sketch {
	bytes, hash := map[uint32]uint32{}, fnv.New32a()
	for line := range strings.Lines(text) {
		hash.Reset()
		_, _ = io.WriteString(hash, line) // writing to a hash never fails
		bytes[hash.Sum32()] += uint32(len(line))
	}
	s := Sketch{size: len(text)}
	for _, hash := range slices.Sorted(maps.Keys(bytes)) {
		s.lines = append(s.lines, weight{hash, bytes[hash]})
	}
	return s
}

// Similarity is the percentage of the larger text that both have.
func (s Sketch) Similarity(other Sketch) int {
	shared := 0
	for a, b := s.lines, other.lines; len(a) > 0 && len(b) > 0; {
		switch {
		case a[0].hash < b[0].hash:
			a = a[1:]
		case a[0].hash > b[0].hash:
			b = b[1:]
		default:
			shared += int(min(a[0].bytes, b[0].bytes))
			a, b = a[1:], b[1:]
		}
	}
	return 100 * shared / max(s.size, other.size, 1)
}
