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

// ErrDamaged means that a stored manifest cannot be decoded.
var ErrDamaged = errors.New("the recorded list of workspace files is damaged")

// Encode gives the stored form, which holds no file's content.
func (m Manifest) Encode() []byte {
	const usualEntry = 80
	out := append(make([]byte, 0, len(m.Entries)*usualEntry), formatVersion)
	out = binary.AppendUvarint(out, uint64(len(m.Entries)))
	last := &Entry{}
	for i := range m.Entries {
		e := &m.Entries[i]
		shared := 0
		for shared < min(len(e.Path), len(last.Path)) && e.Path[shared] == last.Path[shared] {
			shared++
		}
		out = binary.AppendUvarint(out, uint64(shared))
		out = appendContent(appendString(out, e.Path[shared:]), e)
		out = binary.AppendVarint(out, e.Size)
		out = binary.AppendVarint(out, e.ModTime-last.ModTime)
		out = binary.AppendVarint(out, e.ChangeTime-last.ChangeTime)
		last = e
	}
	return out
}

func appendString(out []byte, s string) []byte {
	return append(binary.AppendUvarint(out, uint64(len(s))), s...)
}

// appendContent also feeds Manifest.Digest, which is stored too.
func appendContent(out []byte, e *Entry) []byte {
	tag := byte(e.Kind)
	if e.Unsure {
		tag |= unsureFlag
	}
	out = binary.AppendUvarint(append(out, tag), uint64(e.Mode))
	switch e.Kind {
	case KindFile:
		out = append(out, e.Digest[:]...)
	case KindLink:
		out = appendString(out, e.Target)
	case KindFolder, KindAbsent:
	}
	return out
}

// UnmarshalBinary decodes what Encode wrote. Empty data is an empty manifest.
func (m *Manifest) UnmarshalBinary(data []byte) error {
	if len(data) == 0 {
		*m = Manifest{}
		return nil
	}
	d, count, err := newDecoder(data)
	if err != nil {
		return err
	}
	entries := make([]Entry, count)
	for i := 0; i < count && d.next(); i++ {
		entries[i] = d.entry
	}
	if d.damaged || len(d.rest) > 0 {
		return ErrDamaged
	}
	m.Entries = entries
	return nil
}

// decoder returns zeros once it has found damage.
type decoder struct {
	entry   Entry // the latest
	rest    []byte
	damaged bool
	paths   strings.Builder // many paths share one allocation
}

func newDecoder(data []byte) (d *decoder, count int, err error) {
	if data[0] != formatVersion {
		return nil, 0, fmt.Errorf("the recorded list of workspace files has format %d, which this sbx cannot read; upgrade sbx", data[0])
	}
	const smallestEntry = 8
	d = &decoder{rest: data[1:]}
	return d, d.number(len(data) / smallestEntry), nil
}

// next reads an entry, and reports whether it is sound.
func (d *decoder) next() bool {
	e, last := &d.entry, d.entry
	shared := last.Path[:d.number(len(last.Path))]
	*e = Entry{Path: d.join(shared, d.bytes(d.number(len(d.rest))))}
	tag := d.bytes(1)[0]
	e.Kind, e.Unsure = Kind(tag&^unsureFlag), tag&unsureFlag != 0
	e.Mode = fs.FileMode(d.number(int(fs.ModePerm)))
	switch e.Kind {
	case KindFile:
		e.Digest = Digest(d.bytes(len(e.Digest)))
	case KindLink:
		e.Target = string(d.bytes(d.number(len(d.rest))))
	case KindFolder, KindAbsent:
	default:
		d.damaged = true
	}
	e.Size = d.signed()
	e.ModTime = last.ModTime + d.signed()
	e.ChangeTime = last.ChangeTime + d.signed()
	// The folders that it shares with the entry before have been checked.
	d.damaged = d.damaged || e.Path <= last.Path || !IsEntryPath(e.Path[strings.LastIndexByte(shared, '/')+1:])
	return !d.damaged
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
