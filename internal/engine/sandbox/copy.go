package sandbox

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/archive"
)

const copyBuffer = 256 << 10

// CopyIn copies a file or folder of the host into the sandbox, as cp -r does. A file that
// is copied onto a file is written in place. A folder's files replace those in their way.
func (f Files) CopyIn(ctx context.Context, hostPath, sandboxPath string) error {
	return copyTree(ctx, hostFiles{}, hostPath, f, sandboxPath)
}

// CopyOut is the reverse of CopyIn. Whatever the sandbox sends, nothing is written outside
// the copy, so it always replaces files: an earlier copy may have left a link there.
func (f Files) CopyOut(ctx context.Context, sandboxPath, hostPath string) error {
	return copyTree(ctx, f, sandboxPath, hostFiles{}, hostPath)
}

// CopyBetween copies from one sandbox to another.
func CopyBetween(ctx context.Context, from Files, fromPath string, to Files, toPath string) error {
	return copyTree(ctx, from, fromPath, to, toPath)
}

// fileTree is one end of a copy.
type fileTree interface {
	// mode follows links. A missing file is sdk.CodeNotFound.
	mode(ctx context.Context, name string) (fs.FileMode, error)
	read(ctx context.Context, name string, to io.Writer) error
	pack(ctx context.Context, name string, to io.Writer) error
	unpack(ctx context.Context, dir string, from io.Reader) error
}

func copyTree(ctx context.Context, from fileTree, source string, to fileTree, destination string) error {
	sourceMode, err := from.mode(ctx, source)
	if err != nil {
		return diag.NotFound(diag.MissingFile, err)
	}
	oldMode, err := to.mode(ctx, destination)
	exists := err == nil
	if _, explained := errors.AsType[diag.List](err); explained || !exists && sdk.CodeOf(err) != sdk.CodeNotFound {
		return err
	}

	dir, name := path.Split(strings.TrimRight(destination, "/"))
	switch {
	case exists && oldMode.IsDir() || !exists && !sourceMode.IsDir() && strings.HasSuffix(destination, "/"):
		dir, name = destination, copyName(source)
		if exists && sourceMode.IsRegular() {
			destination = strings.TrimRight(dir, "/") + "/" + name
			oldMode, err = to.mode(ctx, destination)
			exists = err == nil // the transfer reports what is wrong with the folder
		}
	case exists && sourceMode.IsDir():
		return sdk.Errorf(sdk.CodeInvalid, "%s is a folder, and cannot overwrite the file %s", source, destination)
	}
	if files, inSandbox := to.(Files); inSandbox && exists && sourceMode.IsRegular() && oldMode.IsRegular() {
		return overwrite(ctx, from, source, files, destination)
	}
	return transfer(ctx, from, source, to, dir, name)
}

// overwrite gives a file new content, and leaves it its owner, mode and hard links.
func overwrite(ctx context.Context, from fileTree, source string, to Files, name string) error {
	content := produce(func(w io.Writer) error { return from.read(ctx, source, w) })
	defer content.Close()
	err := to.Use(ctx, func(files sdk.Files) error {
		return files.WriteFile(ctx, sdk.WriteRequest{Path: name, Content: content})
	})
	if err != nil {
		return cmp.Or(content.failure(), err)
	}
	return nil
}

// copyName is the name that a copy gets in a folder. As with cp, "." copies the contents.
func copyName(source string) string {
	if name := path.Base(source); name != ".." && name != "/" {
		return name
	}
	return "."
}

// transfer copies source to the path name below dir.
func transfer(ctx context.Context, from fileTree, source string, to fileTree, dir, name string) error {
	packed := produce(func(w io.Writer) error { return from.pack(ctx, source, w) })
	defer packed.Close()
	renamed := produce(func(w io.Writer) error { return renameTop(w, packed, name) })
	defer renamed.Close()
	if err := to.unpack(ctx, cmp.Or(dir, "."), renamed); err != nil {
		// The source's own error explains more than a truncated archive does.
		return cmp.Or(packed.failure(), renamed.failure(), err)
	}
	return nil
}

// producer is the reading end of a function that writes.
type producer struct {
	*io.PipeReader
	failed chan error
}

func produce(write func(io.Writer) error) producer {
	r, w := io.Pipe()
	p := producer{PipeReader: r, failed: make(chan error, 1)}
	go func() {
		err := write(w)
		p.failed <- err
		w.CloseWithError(err)
	}()
	return p
}

// failure is the writer's error, if it has failed by now.
func (p producer) failure() error {
	select {
	case err := <-p.failed:
		return err
	default:
		return nil
	}
}

// renameTop copies an archive of one top-level entry, calling that entry name.
// With "." its contents move to the top.
func renameTop(to io.Writer, from io.Reader, name string) error {
	rename := func(old string) (string, error) {
		if !filepath.IsLocal(old) {
			return "", sdk.Errorf(sdk.CodeDenied, "the archive's entry %q leads out of the copy", old)
		}
		_, below, _ := strings.Cut(path.Clean(old), "/")
		return path.Join(name, below), nil
	}
	in, out := tar.NewReader(from), tar.NewWriter(to)
	buffer := make([]byte, copyBuffer)
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			// Read to the end, since the source may still report an error.
			if _, err := io.CopyN(io.Discard, from, 1<<20); !errors.Is(err, io.EOF) {
				return cmp.Or(err, sdk.Errorf(sdk.CodeInvalid, "the archive goes on after its end"))
			}
			return out.Close()
		}
		if err == nil {
			header.Name, err = rename(header.Name)
		}
		if err == nil && header.Typeflag == tar.TypeLink {
			header.Linkname, err = rename(header.Linkname)
		}
		if err != nil {
			return err
		}
		header.Format, header.PAXRecords = tar.FormatPAX, nil
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(out, in, buffer); err != nil {
			return err
		}
	}
}

func (f Files) mode(ctx context.Context, name string) (mode fs.FileMode, err error) {
	err = f.Read(ctx, func(files sdk.Files) error {
		info, err := files.Stat(ctx, sdk.StatRequest{Path: name, FollowLink: true})
		mode = info.Mode
		return err
	})
	return mode, err
}

func (f Files) read(ctx context.Context, name string, to io.Writer) error {
	return f.Read(ctx, func(files sdk.Files) error { return files.ReadFile(ctx, sdk.ReadRequest{Path: name, To: to}) })
}

func (f Files) pack(ctx context.Context, name string, to io.Writer) error {
	return f.Read(ctx, func(files sdk.Files) error { return files.Download(ctx, sdk.ReadRequest{Path: name, To: to}) })
}

func (f Files) unpack(ctx context.Context, dir string, from io.Reader) error {
	return f.Use(ctx, func(files sdk.Files) error { return files.Upload(ctx, sdk.UploadRequest{Dir: dir, Archive: from}) })
}

// hostFiles is the machine that sbx runs on.
type hostFiles struct{}

func (hostFiles) mode(_ context.Context, name string) (fs.FileMode, error) {
	info, err := os.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, sdk.Errorf(sdk.CodeNotFound, "%s does not exist", name)
	}
	if err != nil {
		return 0, err
	}
	return info.Mode(), nil
}

func (hostFiles) read(_ context.Context, name string, to io.Writer) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	// The wrapper hides WriteTo, so that CopyBuffer uses this buffer.
	_, err = io.CopyBuffer(to, struct{ io.Reader }{file}, make([]byte, copyBuffer))
	return err
}

func (hostFiles) pack(_ context.Context, name string, to io.Writer) error {
	resolved, err := filepath.EvalSymlinks(name)
	if err == nil {
		resolved, err = filepath.Abs(resolved)
	}
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(filepath.Dir(resolved))
	if err != nil {
		return err
	}
	defer root.Close()
	return archive.Pack(to, root, filepath.Base(resolved), filepath.Base(resolved))
}

func (hostFiles) unpack(_ context.Context, dir string, from io.Reader) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return fmt.Errorf("making the destination: %w", err)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return archive.Unpack(from, root)
}
