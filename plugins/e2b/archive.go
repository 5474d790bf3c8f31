package e2b

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// uncut makes the stream's end an error. A whole archive ends with a marker, at
// which reading stops, but package tar also accepts one without it.
type uncut struct{ io.Reader }

func (u uncut) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if errors.Is(err, io.EOF) {
		err = sdk.Errorf(sdk.CodeInvalid, "the archive is cut short: %w", io.ErrUnexpectedEOF)
	}
	return n, err
}

// rewrite copies the entries that edit keeps, with no more than their kinds,
// permission bits and times. The caller closes the copy.
func rewrite(to *tar.Writer, from io.Reader, edit func(*tar.Header) (keep bool, err error)) error {
	entries := tar.NewReader(bufio.NewReaderSize(uncut{from}, inputChunk))
	for {
		old, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, tar.ErrHeader):
			return sdk.Errorf(sdk.CodeInvalid, "reading the archive: %w", err)
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			return err
		case old.Typeflag == tar.TypeXGlobalHeader:
			continue
		}
		entry := &tar.Header{Typeflag: old.Typeflag, Name: old.Name, Linkname: old.Linkname, Mode: old.Mode & 0o777, ModTime: old.ModTime, Format: tar.FormatPAX}
		if old.Typeflag == tar.TypeReg || old.Typeflag == tar.TypeGNUSparse {
			entry.Typeflag, entry.Size = tar.TypeReg, old.Size
		}
		keep, err := edit(entry)
		if keep && err == nil {
			if err = to.WriteHeader(entry); err == nil {
				_, err = io.Copy(to, entries)
			}
		}
		if err != nil {
			return err
		}
	}
}

// repack turns the sandbox's archive into Download's, whose top-level entry is
// called top if that is not empty.
func repack(to io.Writer, from io.Reader, top string) error {
	buffered := bufio.NewWriterSize(to, inputChunk)
	archive := tar.NewWriter(buffered)
	err := rewrite(archive, from, func(entry *tar.Header) (bool, error) {
		first, _, _ := strings.Cut(entry.Name, "/")
		entry.Name = cmp.Or(top, first) + entry.Name[len(first):]
		return entry.Typeflag == tar.TypeReg || entry.Typeflag == tar.TypeDir || entry.Typeflag == tar.TypeSymlink, nil
	})
	if err != nil {
		return err
	}
	// The copy gets its end only if tar, which goes on after an error, had none.
	if _, err := io.Copy(io.Discard, from); err != nil {
		return err
	}
	return cmp.Or(archive.Close(), buffered.Flush())
}

// vet writes what the upload errand reads: an archive that cannot leave its
// folder by itself, and the folders that it passes through, so that the errand
// can look for links that are already there.
func vet(to io.Writer, from io.Reader) error {
	buffered := bufio.NewWriterSize(to, inputChunk)
	archive := tar.NewWriter(buffered)
	v := vetter{kinds: map[string]byte{".": tar.TypeDir}}
	if err := rewrite(archive, from, v.admit); err != nil {
		return err
	}
	if err := archive.Close(); err != nil {
		return err
	}
	list := terminated(v.folders)
	fmt.Fprintf(buffered, "%s%012d", list, len(list))
	return buffered.Flush()
}

type vetter struct {
	kinds   map[string]byte // of each name so far
	folders []string        // parents first
}

func (v *vetter) admit(entry *tar.Header) (keep bool, err error) {
	if entry.Name, err = localName(entry.Name); err != nil {
		return false, err
	}
	if entry.Name == "." && entry.Typeflag != tar.TypeDir {
		return false, sdk.Errorf(sdk.CodeInvalid, "only a folder can take the place of the destination")
	}
	if err := v.passThrough(path.Dir(entry.Name)); err != nil {
		return false, err
	}
	switch entry.Typeflag {
	case tar.TypeReg:
	case tar.TypeDir:
		if v.kinds[entry.Name] != tar.TypeDir {
			v.folders = append(v.folders, "+"+entry.Name)
		}
	case tar.TypeSymlink:
		if entry.Linkname == "" {
			return false, sdk.Errorf(sdk.CodeInvalid, "the link %q has no target", entry.Name)
		}
	case tar.TypeLink:
		target := path.Clean(entry.Linkname)
		if kind := v.kinds[target]; kind != tar.TypeReg && kind != tar.TypeLink {
			return false, sdk.Errorf(sdk.CodeDenied, "%q is a hard link to %q, which is not a file of the archive", entry.Name, entry.Linkname)
		}
		entry.Linkname = target
	default:
		return false, sdk.Errorf(sdk.CodeDenied, "%q cannot be unpacked: only files, links and folders can", entry.Name)
	}
	v.kinds[entry.Name] = entry.Typeflag
	return entry.Name != ".", nil
}

func (v *vetter) passThrough(folder string) error {
	if folder == "." {
		return nil
	}
	if err := v.passThrough(path.Dir(folder)); err != nil {
		return err
	}
	switch kind, known := v.kinds[folder]; {
	case !known:
		v.kinds[folder], v.folders = tar.TypeDir, append(v.folders, "-"+folder)
	case kind == tar.TypeSymlink:
		return errThroughLink(folder)
	case kind != tar.TypeDir:
		return sdk.Errorf(sdk.CodeInvalid, "the archive has entries below %q, which is a file", folder)
	}
	return nil
}

// localName cleans a name that is relative and has no "..".
func localName(name string) (string, error) {
	switch {
	case name == "" || len(name) > 4096:
		return "", sdk.Errorf(sdk.CodeInvalid, "%.60q is too short or too long for a file's name", name)
	case path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), ".."):
		return "", sdk.Errorf(sdk.CodeDenied, `%q may lead outside the folder: names must be relative, without ".."`, name)
	}
	return path.Clean(name), nil
}
