package subcommand

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// firstStartMark is in a data folder from before its server first starts until that listens. No
// client has stored anything by then. The dot keeps MySQL from refusing the folder.
const firstStartMark = ".sbx-first-start"

// ServiceData is a folder that a server fills at its first start, and cannot open if it is killed
// halfway. See sdk.ServiceImage.DataPort.
type ServiceData struct {
	Folder string
	Port   uint16
}

// prepare empties a folder whose first start did not finish, and marks one that is empty.
func (d ServiceData) prepare() error {
	if d.Port == 0 {
		return nil
	}
	mark := filepath.Join(d.Folder, firstStartMark)
	entries, err := os.ReadDir(d.Folder)
	isMark := func(entry fs.DirEntry) bool { return entry.Name() == firstStartMark }
	if err != nil || len(entries) > 0 && !slices.ContainsFunc(entries, isMark) || os.WriteFile(mark, nil, 0o644) != nil {
		return nil //nolint:nilerr // the server reports a folder that it cannot use
	}
	for _, entry := range slices.DeleteFunc(entries, isMark) {
		err = errors.Join(err, os.RemoveAll(filepath.Join(d.Folder, entry.Name())))
	}
	go d.unmarkOnceListening(mark)
	return err
}

func (d ServiceData) unmarkOnceListening(mark string) {
	for ; ; time.Sleep(10 * time.Millisecond) {
		if conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(d.Port)}); err == nil {
			_ = conn.Close() // nothing was sent
			break
		}
	}
	_ = os.Remove(mark) // this process made it
	// A mark that came back after a power cut would cost real data.
	if folder, err := os.Open(d.Folder); err == nil {
		_ = errors.Join(folder.Sync(), folder.Close())
	}
}
