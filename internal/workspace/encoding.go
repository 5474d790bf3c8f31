package workspace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"strings"
)

// The stored form is this version, the number of entries, and for each:
//
//	the length of the prefix that it shares with the path before, and the rest
//	its kind, plus unsureFlag; its mode; a file's digest or a link's target
//	its size; its mtime and ctime, as differences from the entry before
//
// Numbers are varints, and a string follows its length.
const (
	formatVersion = 1
	unsureFlag    = 0x80
)

var errDamaged = errors.New("the recorded list of workspace files is damaged")

// encode gives the stored form, which holds no file's content.
func (m Manifest) encode() []byte {
	const usualEntry = 64
	out := append(make([]byte, 0, len(m.entries)*usualEntry), formatVersion)
	out = binary.AppendUvarint(out, uint64(len(m.entries)))
	last := &entry{}
	for i := range m.entries {
		e := &m.entries[i]
		shared := 0
		for shared < min(len(e.path), len(last.path)) && e.path[shared] == last.path[shared] {
			shared++
		}
		out = binary.AppendUvarint(out, uint64(shared))
		out = appendContent(appendString(out, e.path[shared:]), e)
		out = binary.AppendVarint(out, e.size)
		out = binary.AppendVarint(out, e.mtime-last.mtime)
		out = binary.AppendVarint(out, e.ctime-last.ctime)
		last = e
	}
	return out
}

func appendString(out []byte, s string) []byte {
	return append(binary.AppendUvarint(out, uint64(len(s))), s...)
}

// appendContent also feeds Manifest.Digest, which is stored too.
func appendContent(out []byte, e *entry) []byte {
	tag := byte(e.kind)
	if e.unsure {
		tag |= unsureFlag
	}
	out = binary.AppendUvarint(append(out, tag), uint64(e.mode))
	switch e.kind {
	case kindFile:
		out = append(out, e.digest[:]...)
	case kindLink:
		out = appendString(out, e.target)
	case kindFolder, kindAbsent:
	}
	return out
}

// UnmarshalBinary decodes what encode wrote. No data is no entries.
func (m *Manifest) UnmarshalBinary(data []byte) error {
	if len(data) == 0 {
		*m = Manifest{}
		return nil
	}
	if data[0] != formatVersion {
		return fmt.Errorf("the recorded list of workspace files has format %d, which this sbx cannot read; upgrade sbx", data[0])
	}
	d := decoder{rest: data[1:]}
	const smallestEntry = 8
	entries := make([]entry, d.number(len(data)/smallestEntry))
	last := &entry{}
	for i := range entries {
		e := &entries[i]
		d.entry(e, last)
		if d.damaged || e.path <= last.path || !isEntryPath(e.path) {
			return errDamaged
		}
		last = e
	}
	if d.damaged || len(d.rest) > 0 {
		return errDamaged
	}
	m.entries = entries
	return nil
}

func isEntryPath(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part == "." || part == ".." {
			return false
		}
	}
	return true
}

// decoder returns zeros once it has met damage.
type decoder struct {
	rest    []byte
	damaged bool
	paths   strings.Builder // many paths share one allocation
}

func (d *decoder) entry(e, last *entry) {
	shared := last.path[:d.number(len(last.path))]
	e.path = d.join(shared, d.bytes(d.number(len(d.rest))))
	tag := d.bytes(1)[0]
	e.kind, e.unsure = kind(tag&^unsureFlag), tag&unsureFlag != 0
	e.mode = fs.FileMode(d.number(int(fs.ModePerm)))
	switch e.kind {
	case kindFile:
		e.digest = digest(d.bytes(len(e.digest)))
	case kindLink:
		e.target = string(d.bytes(d.number(len(d.rest))))
	case kindFolder, kindAbsent:
	default:
		d.damaged = true
	}
	e.size = d.signed()
	e.mtime = last.mtime + d.signed()
	e.ctime = last.ctime + d.signed()
}

func (d *decoder) join(shared string, rest []byte) string {
	const block = 64 << 10
	if size := len(shared) + len(rest); size > d.paths.Cap()-d.paths.Len() {
		d.paths.Reset()
		d.paths.Grow(size + min(block, len(d.rest)))
	}
	start := d.paths.Len()
	d.paths.WriteString(shared)
	d.paths.Write(rest)
	return d.paths.String()[start:]
}

func (d *decoder) bytes(n int) []byte {
	if n > len(d.rest) {
		d.damaged = true
		return make([]byte, n)
	}
	taken := d.rest[:n]
	d.rest = d.rest[n:]
	return taken
}

func (d *decoder) number(limit int) int {
	value, n := binary.Uvarint(d.rest)
	if n <= 0 || value > uint64(limit) {
		d.damaged = true
		return 0
	}
	d.rest = d.rest[n:]
	return int(value)
}

func (d *decoder) signed() int64 {
	value, n := binary.Varint(d.rest)
	if n <= 0 {
		d.damaged = true
		return 0
	}
	d.rest = d.rest[n:]
	return value
}
