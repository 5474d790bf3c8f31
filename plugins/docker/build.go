package docker

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/api/types/image"
	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

const (
	defaultDockerfile = "Dockerfile"
	ignoreFile        = ".dockerignore"

	// sentDockerfile is the Dockerfile's name in the archive, wherever it came from.
	sentDockerfile = ".sbx.dockerfile"
)

// digestBuild hashes every input of a build except its base images.
func (s source) digestBuild(ctx context.Context) (string, error) {
	hash := sha256.New()
	fmt.Fprintln(hash, digestOf(s.Build.Args), s.Platform)
	if err := s.Build.pack(ctx, hash, false, sentDockerfile); err != nil {
		return "", cmp.Or(ctx.Err(), sdk.Errorf(sdk.CodeInvalid, "reading the build context: %w", err))
	}
	return fmt.Sprintf("sha256:%x", hash.Sum(nil)), nil
}

// build keeps one image for each source, which later sandboxes reuse and later builds use
// as a cache.
func (e *engine) build(ctx context.Context, s spec, owner string, progress func(string)) (origin, error) {
	digest, err := s.digestBuild(ctx)
	if err != nil {
		return origin{}, err
	}
	tag := "sbx-build:" + digestOf([]any{owner, s.Build, s.Platform})
	previous, err := e.localImage(ctx, tag, source{})
	if err != nil {
		return origin{}, err
	}
	built := previous
	if previous == nil || previous.Config == nil || previous.Config.Labels[labelBuild] != digest || s.Pull == pullAlways {
		if err := e.runBuild(ctx, s, tag, map[string]string{labelOwner: owner, labelBuild: digest}, progress); err != nil {
			return origin{}, err
		}
		if built, err = e.localImage(ctx, tag, source{}); built == nil {
			return origin{}, cmp.Or(err, fmt.Errorf("the image %s was removed as soon as it was built; try again", tag))
		}
		if previous != nil && previous.ID != built.ID && len(previous.RepoTags) == 1 {
			// The engine refuses if a sandbox still uses it.
			_, _ = e.ImageRemove(ctx, previous.ID, image.RemoveOptions{PruneChildren: true})
		}
	}
	o := originOf(built)
	o.Build = digest
	return o, nil
}

func (e *engine) runBuild(ctx context.Context, s spec, tag string, labels map[string]string, progress func(string)) error {
	config, err := dockerclient.ReadUserConfig()
	if err != nil {
		return err
	}
	args := map[string]*string{}
	for name, value := range s.Build.Args {
		args[name] = &value
	}
	progress("building " + s.Build.Context)
	options := build.ImageBuildOptions{
		Version: build.BuilderV1, Dockerfile: sentDockerfile, Tags: []string{tag}, Labels: labels, BuildArgs: args,
		Platform: s.Platform, PullParent: s.Pull == pullAlways, AuthConfigs: config.Logins(), Remove: true, ForceRemove: true,
	}
	switch needed, err := e.needsBuildKit(ctx, s.source); {
	case err != nil:
		return err
	case needed:
		session, end, err := e.OpenSession(ctx, config)
		if err != nil {
			return err
		}
		defer end()
		options.Version, options.SessionID, options.Dockerfile = build.BuilderBuildKit, session, s.Build.dockerfileInContext()
	}
	archive, packing := io.Pipe()
	defer archive.Close()
	go func() { packing.CloseWithError(s.Build.pack(ctx, packing, true, options.Dockerfile)) }()
	answer, err := e.ImageBuild(ctx, archive, options)
	var output []string
	if err == nil {
		begun := map[string]bool{}
		err = dockerclient.ReadProgress(answer.Body, func(r dockerclient.Progress) {
			for line := range strings.Lines(r.Stream + r.BuildKitText(begun)) {
				var clean sdk.Excerpt
				fmt.Fprint(&clean, line)
				if line = clean.String(); line == "" {
					continue
				}
				if strings.HasPrefix(strings.ToUpper(line), "STEP ") {
					progress(line)
				}
				const kept = 20
				output = append(output[max(0, len(output)-kept+1):], line)
			}
		})
	}
	switch {
	case err == nil || ctx.Err() != nil:
		return ctx.Err()
	case dockerclient.IsOutage(err):
		return e.Endpoint.Unreachable(err)
	default:
		return sdk.Errorf(sdk.CodeInvalid, "building %s failed: %s", s.Build.Context, strings.Join(slices.Insert(output, 0, dockerclient.ErrorText(err)), "\n"))
	}
}

// needsBuildKit is true where the classic builder fails: in containerd's store
// it looks for a base image of the engine's own platform.
func (e *engine) needsBuildKit(ctx context.Context, s source) (bool, error) {
	info, err := e.CachedInfo(ctx, false)
	if err != nil || s.platform() == nil {
		return false, err
	}
	return s.platform().Architecture != guest.Architecture(info.Architecture) &&
		slices.Contains(info.DriverStatus, [2]string{"driver-type", "io.containerd.snapshotter.v1"}), nil
}

// dockerfileInContext names the Dockerfile for BuildKit, which drops nothing
// from an archive, so that COPY would see a copy under another name.
func (b *buildSettings) dockerfileInContext() string {
	if name := filepath.Clean(cmp.Or(b.Dockerfile, defaultDockerfile)); filepath.IsLocal(name) {
		return name
	}
	return sentDockerfile
}

// pack writes the context as a tar archive. Times are left out for a digest,
// so that a fresh checkout builds nothing.
func (b *buildSettings) pack(ctx context.Context, w io.Writer, withTimes bool, dockerfileName string) error {
	dockerfilePath := cmp.Or(b.Dockerfile, defaultDockerfile)
	if !filepath.IsAbs(dockerfilePath) {
		dockerfilePath = filepath.Join(b.Context, dockerfilePath)
	}
	dockerfile, err := os.ReadFile(dockerfilePath)
	if err != nil {
		return err
	}
	ignorePath := dockerfilePath + ignoreFile
	if !exists(ignorePath) {
		ignorePath = filepath.Join(b.Context, ignoreFile)
	}
	ignored, err := readIgnored(ignorePath)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(b.Context)
	if err != nil {
		return err
	}
	defer root.Close()

	archive := tar.NewWriter(w)
	// The engine drops the files that the archive's own ignore file names, so
	// that COPY does not see these two.
	added := [][2]string{{dockerfileName, string(dockerfile)}}
	if dockerfileName == sentDockerfile {
		added = append(added, [2]string{ignoreFile, sentDockerfile + "\n" + ignoreFile + "\n"})
	}
	for _, file := range added {
		if err := addFile(archive, tar.Header{Name: file[0], Mode: 0o644, Size: int64(len(file[1]))}, strings.NewReader(file[1])); err != nil {
			return err
		}
	}
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." || name == ignoreFile || name == dockerfileName {
			return err
		}
		switch skip, err := ignored.MatchesOrParentMatches(name); {
		case err != nil || ctx.Err() != nil:
			return cmp.Or(err, ctx.Err())
		case skip && entry.IsDir() && !mayReinclude(ignored, name):
			return fs.SkipDir
		case skip:
			return nil
		}
		return addEntry(archive, root, name, withTimes)
	})
	return cmp.Or(err, archive.Close())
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

func addEntry(archive *tar.Writer, root *os.Root, name string, withTimes bool) error {
	info, err := root.Lstat(name)
	if err != nil {
		return err
	}
	header := tar.Header{Name: name, Mode: int64(info.Mode().Perm())}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		header.Mode = int64(stat.Mode & 0o7777) // with the setuid, setgid and sticky bits
	}
	if withTimes {
		header.ModTime = info.ModTime()
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = root.Readlink(name); err != nil {
			return err
		}
	case 0:
		file, err := root.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		header.Size = info.Size()
		return addFile(archive, header, file)
	default:
		return nil // sockets and devices are left out
	}
	return archive.WriteHeader(&header)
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

// digestOf returns a short hash of a value's JSON.
func digestOf(value any) string {
	encoded, _ := json.Marshal(value) // strings, numbers and collections of them always encode
	return fmt.Sprintf("%.8x", sha256.Sum256(encoded))
}
