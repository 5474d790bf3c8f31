package patch

import (
	"compress/zlib"
	"encoding/binary"
	"fmt"
	"io"
)

// writeBinary writes all of the new content, deflated, in git's base 85.
func writeBinary(w io.Writer, content *io.SectionReader) error {
	fmt.Fprintf(w, "GIT binary patch\nliteral %d\n", content.Size())
	lines := &base85Lines{to: w}
	deflater := zlib.NewWriter(lines)
	if _, err := io.Copy(deflater, fromStart(content)); err != nil {
		return err
	}
	if err := deflater.Close(); err != nil {
		return err
	}
	if err := lines.flush(); err != nil {
		return err
	}
	_, err := fmt.Fprintln(w)
	return err
}

const (
	// lineLengths has the letter that begins a line of so many bytes, less one.
	lineLengths  = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	base85Digits = "0123456789" + lineLengths + "!#$%&()*+-;<=>?@^_`{|}~"
)

type base85Lines struct {
	to      io.Writer
	pending [len(lineLengths)]byte
	filled  int
}

func (l *base85Lines) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		n := copy(l.pending[l.filled:], data[written:])
		if written, l.filled = written+n, l.filled+n; l.filled == len(l.pending) {
			err = l.flush()
		}
	}
	return written, err
}

func (l *base85Lines) flush() error {
	if l.filled == 0 {
		return nil
	}
	clear(l.pending[l.filled:])
	line := append(make([]byte, 0, 2*len(l.pending)), lineLengths[l.filled-1])
	for at := 0; at < l.filled; at += 4 {
		group := binary.BigEndian.Uint32(l.pending[at:])
		for unit := uint32(85 * 85 * 85 * 85); unit > 0; unit /= 85 {
			line = append(line, base85Digits[group/unit%85])
		}
	}
	l.filled = 0
	_, err := l.to.Write(append(line, '\n'))
	return err
}
