package e2b

import (
	"archive/tar"
	"bufio"
	"cmp"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/archive"
)

// rewrite copies the entries that edit keeps, preserving only their types, permission bits and
// times. The caller closes the writer.
func rewrite(to *tar.Writer, from io.Reader, edit func(*tar.Header) (keep bool, err error)) error {
	return archive.Walk(from, func(old *tar.Header, content io.Reader) error {
		entry := &tar.Header{Typeflag: old.Typeflag, Name: old.Name, Linkname: old.Linkname, Mode: old.Mode & 0o777, ModTime: old.ModTime, Format: tar.FormatPAX}
		if old.Typeflag == tar.TypeReg || old.Typeflag == tar.TypeGNUSparse {
			entry.Typeflag, entry.Size = tar.TypeReg, old.Size
		}
		if keep, err := edit(entry); !keep || err != nil {
			return err
		}
		if err := to.WriteHeader(entry); err != nil {
			return err
		}
		_, err := io.Copy(to, content)
		return err
	})
}

// repack converts the sandbox's archive to Download's format. If top is not empty, it renames the top-level entry.
func repack(to io.Writer, from io.Reader, top string) error {
	buffered := bufio.NewWriterSize(to, inputChunk)
	packed := tar.NewWriter(buffered)
	err := rewrite(packed, from, func(entry *tar.Header) (bool, error) {
		first, _, _ := strings.Cut(entry.Name, "/")
		entry.Name = cmp.Or(top, first) + entry.Name[len(first):]
		return entry.Typeflag == tar.TypeReg || entry.Typeflag == tar.TypeDir || entry.Typeflag == tar.TypeSymlink, nil
	})
	if err != nil {
		return err
	}
	// tar continues after an error, so wait for its exit status before finishing the archive.
	if _, err := io.Copy(io.Discard, from); err != nil {
		return err
	}
	return cmp.Or(packed.Close(), buffered.Flush())
}

// encodeUpload writes the input of the upload subcommand: an archive whose entries cannot leave
// its folder, then the folders on their paths, which the subcommand checks for existing links.
func encodeUpload(to io.Writer, from io.Reader) error {
	buffered := bufio.NewWriterSize(to, inputChunk)
	packed := tar.NewWriter(buffered)
	v := uploadValidator{kinds: map[string]byte{".": tar.TypeDir}}
	if err := rewrite(packed, from, v.admit); err != nil {
		return err
	}
	if err := packed.Close(); err != nil {
		return err
	}
	list := terminated(v.folders)
	fmt.Fprintf(buffered, "%s%012d", list, len(list))
	return buffered.Flush()
}

type uploadValidator struct {
	kinds   map[string]byte // of each name so far
	folders []string        // parents first
}

func (v *uploadValidator) admit(entry *tar.Header) (keep bool, err error) {
	if entry.Name, err = archive.LocalName(entry.Name); err != nil {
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

func (v *uploadValidator) passThrough(folder string) error {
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
