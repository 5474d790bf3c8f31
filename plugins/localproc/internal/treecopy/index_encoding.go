package treecopy

import (
	"encoding/binary"
	"errors"
)

// An index is stored as its entries, each before its children. An entry is its inode, its change time, the
// number of its children, its flags, the length of its name and that name. Every run reads and writes
// one, and gob would take as long as checking a fifth of the files.
const (
	fixedSize = 8 + 8 + 4 + 1 + 2

	folderFlag = 1
	linkedFlag = 2
)

var errDamaged = errors.New("the index is damaged")

// MarshalBinary never fails.
func (index *Index) MarshalBinary() ([]byte, error) {
	all := entry{children: index.tops}
	return all.appendTo(make([]byte, 0, all.storedSize())), nil
}

func (e *entry) storedSize() int {
	size := fixedSize + len(e.name)
	for i := range e.children {
		size += e.children[i].storedSize()
	}
	return size
}

func (e *entry) appendTo(data []byte) []byte {
	var flags byte
	if e.folder {
		flags |= folderFlag
	}
	if e.linked {
		flags |= linkedFlag
	}
	order := binary.LittleEndian
	data = order.AppendUint64(order.AppendUint64(data, e.inode), uint64(e.changed))
	data = append(order.AppendUint32(data, uint32(len(e.children))), flags)
	data = append(order.AppendUint16(data, uint16(len(e.name))), e.name...)
	for i := range e.children {
		data = e.children[i].appendTo(data)
	}
	return data
}

// UnmarshalBinary reads what MarshalBinary returned.
func (index *Index) UnmarshalBinary(data []byte) error {
	var all entry
	if rest, ok := all.readFrom(data); !ok || len(rest) > 0 {
		return errDamaged
	}
	index.tops = all.children
	return nil
}

func (e *entry) readFrom(data []byte) (rest []byte, ok bool) {
	if len(data) < fixedSize {
		return nil, false
	}
	order := binary.LittleEndian
	count, flags, length := int(order.Uint32(data[16:])), data[20], int(order.Uint16(data[21:]))
	if rest = data[fixedSize:]; len(rest) < length+count*fixedSize {
		return nil, false
	}
	*e = entry{
		name: string(rest[:length]), inode: order.Uint64(data), changed: int64(order.Uint64(data[8:])),
		folder: flags&folderFlag != 0, linked: flags&linkedFlag != 0, children: make([]entry, count),
	}
	rest, ok = rest[length:], true
	for i := 0; i < count && ok; i++ {
		rest, ok = e.children[i].readFrom(rest)
	}
	return rest, ok
}
