package docker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/api/types/image"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
)

// digestBuild hashes every input of a build except its base images.
func (s source) digestBuild(ctx context.Context) (string, error) {
	hash := sha256.New()
	fmt.Fprintln(hash, digestOf(s.Build.Args), s.Platform)
	if s.Build.Target != "" { // digests are stored, and those without one stay as they are
		fmt.Fprintln(hash, s.Build.Target)
	}
	folder, err := s.Build.open()
	if err == nil {
		defer folder.Close()
		err = folder.pack(ctx, hash, false)
	}
	if err != nil {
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

// runBuild repeats a build that loses a race in Podman's cache, the last time without the cache.
func (e *engine) runBuild(ctx context.Context, s spec, tag string, labels map[string]string, progress func(string)) (err error) {
	for _, noCache := range []bool{false, false, true} {
		if err = e.tryBuild(ctx, s, tag, labels, noCache, progress); !dockerclient.IsCacheLookupRace(err) {
			break
		}
	}
	return err
}

func (e *engine) tryBuild(ctx context.Context, s spec, tag string, labels map[string]string, noCache bool, progress func(string)) error {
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
		Version: build.BuilderV1, Dockerfile: sentDockerfile, Tags: []string{tag}, Labels: labels, BuildArgs: args, Target: s.Build.Target,
		Platform: s.Platform, PullParent: s.Pull == pullAlways, NoCache: noCache, AuthConfigs: config.Logins(), Remove: true, ForceRemove: true,
	}
	folder, err := s.Build.open()
	if err != nil {
		return sdk.Errorf(sdk.CodeInvalid, "reading the build context: %w", err)
	}
	defer folder.Close()
	archive, end, err := e.offer(ctx, folder, config, &options)
	if err != nil {
		return err
	}
	defer end()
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
				if strings.HasPrefix(strings.ToUpper(line), "STEP ") && !strings.Contains(line, "[internal]") {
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

// offer chooses the builder, and gives it the context until end is called: BuildKit through a
// session, and any other in an archive.
func (e *engine) offer(ctx context.Context, folder buildContext, config dockerclient.UserConfig, options *build.ImageBuildOptions) (archive io.Reader, end func(), err error) {
	if e.BuildKit {
		files := dockerclient.BuildFiles{Digest: options.Labels[labelBuild], Dockerfile: fileWith(defaultDockerfile, folder.dockerfile)}
		if files.Context, err = folder.list(ctx); err != nil {
			return nil, nil, cmp.Or(ctx.Err(), sdk.Errorf(sdk.CodeInvalid, "reading the build context: %w", err))
		}
		// A proxy in front of the engine may refuse sessions. An outage fails the other way too.
		if options.SessionID, end, err = e.OpenSession(ctx, config, files); err == nil {
			options.Version, options.RemoteContext, options.Dockerfile = build.BuilderBuildKit, dockerclient.SessionContext, defaultDockerfile
			return nil, end, nil
		}
	}
	packed, packing := io.Pipe()
	go func() { packing.CloseWithError(folder.pack(ctx, packing, true)) }()
	return packed, func() { _ = packed.Close() }, nil
}

// digestOf returns a short hash of a value's JSON.
func digestOf(value any) string {
	encoded, _ := json.Marshal(value) // strings, numbers and collections of them always encode
	return fmt.Sprintf("%.8x", sha256.Sum256(encoded))
}
