package rig

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// System has what every user may read of this machine's /etc, and its links into /usr. With
// /usr mounted, it runs the machine's own toolchains. An engine has it only once a test names it.
const System = "sbx.test/system:latest"

func writeSystem(w io.Writer) error {
	archive := tar.NewWriter(w)
	var err error
	for _, folder := range []tar.Header{
		{Name: "home/", Mode: 0o755}, {Name: "root/", Mode: 0o700}, {Name: "tmp/", Mode: 0o1777}, {Name: "var/", Mode: 0o755}, {Name: "var/tmp/", Mode: 0o1777},
	} {
		err = errors.Join(err, archive.WriteHeader(&folder))
	}
	roots, _ := filepath.Glob("/lib*")
	for _, root := range append(roots, "/bin", "/sbin", "/etc") {
		err = errors.Join(err, filepath.Walk(root, func(name string, info fs.FileInfo, err error) error {
			switch {
			case err != nil:
				return err
			case info.Mode()&0o004 != 0:
				return addAsItIs(archive, name, info)
			case info.IsDir():
				return filepath.SkipDir
			default:
				return nil
			}
		}))
	}
	return errors.Join(err, archive.Close())
}

func addAsItIs(archive *tar.Writer, name string, info fs.FileInfo) (err error) {
	var target string
	var content []byte
	switch info.Mode().Type() {
	case fs.ModeDir:
	case fs.ModeSymlink:
		target, err = os.Readlink(name)
	case 0:
		content, err = os.ReadFile(name)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	header, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	header.Name, header.Size = name[1:], int64(len(content))
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = archive.Write(content)
	return err
}
