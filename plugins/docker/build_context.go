package docker

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
)

const (
	defaultDockerfile = "Dockerfile"
	ignoreFile        = ".dockerignore"

	// sentDockerfile is the Dockerfile's name in an archive, wherever it came from.
	sentDockerfile = ".sbx.dockerfile"
)

// buildContext is a build's folder, less what its ignore file names and the placeholders.
type buildContext struct {
	*os.Root
	dockerfile []byte
	ignored    *patternmatcher.PatternMatcher
}

func (b *buildSettings) open() (c buildContext, err error) {
	dockerfilePath := cmp.Or(b.Dockerfile, defaultDockerfile)
	if !filepath.IsAbs(dockerfilePath) {
		dockerfilePath = filepath.Join(b.Context, dockerfilePath)
	}
	if c.dockerfile, err = os.ReadFile(dockerfilePath); err != nil {
		return c, err
	}
	ignorePath := dockerfilePath + ignoreFile
	if !exists(ignorePath) {
		ignorePath = filepath.Join(b.Context, ignoreFile)
	}
	if c.ignored, err = readIgnored(ignorePath); err != nil {
		return c, err
	}
	c.Root, err = os.OpenRoot(b.Context)
	return c, err
}

func (c buildContext) walk(ctx context.Context, visit func(dockerclient.BuildFile) error) error {
	return fs.WalkDir(c.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." || name == ignoreFile || name == sentDockerfile {
			return err
		}
		switch skip, err := c.ignored.MatchesOrParentMatches(name); {
		case err != nil || ctx.Err() != nil:
			return cmp.Or(err, ctx.Err())
		case skip && entry.IsDir() && !mayReinclude(c.ignored, name):
			return fs.SkipDir
		case skip || entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0: // sockets and devices are left out
			return nil
		}
		file, err := c.describe(name)
		if err != nil || file.ModTime.Equal(placeholderTime()) && isPlaceholder(c.FS(), name) {
			return err
		}
		return visit(file)
	})
}

func (c buildContext) describe(name string) (file dockerclient.BuildFile, err error) {
	info, err := c.Lstat(name)
	if err != nil {
		return file, err
	}
	file = dockerclient.BuildFile{Name: name, Mode: info.Mode(), ModTime: info.ModTime()}
	switch {
	case info.Mode().Type() == fs.ModeSymlink:
		file.Link, err = c.Readlink(name)
	case info.Mode().IsRegular():
		file.Size, file.Open = info.Size(), func() (io.ReadCloser, error) { return c.Open(name) }
	}
	return file, err
}

func fileWith(name string, content []byte) dockerclient.BuildFile {
	return dockerclient.BuildFile{Name: name, Mode: 0o644, Size: int64(len(content)), Open: func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(content)), nil
	}}
}

// list is the context as BuildKit takes it, which needs the ignored folders above a file that is kept.
func (c buildContext) list(ctx context.Context) (files []dockerclient.BuildFile, err error) {
	listed := map[string]bool{".": true}
	var add func(dockerclient.BuildFile) error
	add = func(file dockerclient.BuildFile) error {
		if parent := path.Dir(file.Name); !listed[parent] {
			folder, err := c.describe(parent)
			if err == nil {
				err = add(folder)
			}
			if err != nil {
				return err
			}
		}
		files, listed[file.Name] = append(files, file), true
		return nil
	}
	err = c.walk(ctx, add)
	return files, err
}

// pack writes the context as a tar archive. Times are left out for a digest,
// so that a fresh checkout builds nothing.
func (c buildContext) pack(ctx context.Context, w io.Writer, withTimes bool) error {
	archive := tar.NewWriter(w)
	add := func(file dockerclient.BuildFile) error { return addEntry(archive, file, withTimes) }
	// The engine drops the files that the archive's own ignore file names, so
	// that COPY does not see these two.
	return cmp.Or(
		add(fileWith(sentDockerfile, c.dockerfile)), add(fileWith(ignoreFile, []byte(sentDockerfile+"\n"+ignoreFile+"\n"))),
		c.walk(ctx, add), archive.Close(),
	)
}

func addEntry(archive *tar.Writer, file dockerclient.BuildFile, withTimes bool) error {
	header := tar.Header{Name: file.Name, Mode: int64(file.Mode.Perm()), Size: file.Size, Linkname: file.Link}
	for flag, bit := range map[fs.FileMode]int64{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000} {
		if file.Mode&flag != 0 {
			header.Mode |= bit
		}
	}
	if withTimes {
		header.ModTime = file.ModTime
	}
	switch {
	case file.Mode.IsDir():
		header.Typeflag = tar.TypeDir
	case file.Mode.Type() == fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
	}
	if file.Open == nil {
		return archive.WriteHeader(&header)
	}
	content, err := file.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	return addFile(archive, header, content)
}

func addFile(archive *tar.Writer, header tar.Header, content io.Reader) error {
	if err := archive.WriteHeader(&header); err != nil {
		return err
	}
	_, err := io.CopyN(archive, content, header.Size)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s shrank while it was being read", header.Name)
	}
	return err
}

func readIgnored(path string) (*patternmatcher.PatternMatcher, error) {
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	patterns, err := ignorefile.ReadAll(strings.NewReader(string(content)))
	matcher, patternErr := patternmatcher.New(patterns)
	if err = cmp.Or(err, patternErr); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return matcher, nil
}

// mayReinclude reports whether a "!" pattern could match inside an ignored folder.
func mayReinclude(ignored *patternmatcher.PatternMatcher, folder string) bool {
	return slices.ContainsFunc(ignored.Patterns(), func(p *patternmatcher.Pattern) bool {
		literal := p.String()
		wild := strings.IndexAny(literal, `*?[\`)
		if wild >= 0 {
			literal = literal[:wild]
		}
		return p.Exclusion() && (strings.HasPrefix(literal, folder+"/") || wild >= 0 && strings.HasPrefix(folder+"/", literal))
	})
}
