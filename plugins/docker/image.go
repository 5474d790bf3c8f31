package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/versions"
	"github.com/docker/docker/client"
	"github.com/docker/go-units"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
)

// origin is what a sandbox takes from the image that it was made from. Its
// containers carry it in a label, since a commit overwrites an image's settings.
type origin struct {
	Image   string   `json:"image"`
	Build   string   `json:"build,omitempty"` // the digest of what it was built from
	User    string   `json:"user,omitempty"`
	Env     []string `json:"env,omitempty"`
	Volumes []string `json:"volumes,omitempty"`
}

func originOf(found *image.InspectResponse) origin {
	o := origin{Image: found.ID}
	if c := found.Config; c != nil {
		o.User, o.Env, o.Volumes = c.User, c.Env, slices.Sorted(maps.Keys(c.Volumes))
	}
	return o
}

// localImage is nil if the engine lacks the image, or has another platform's.
func (e *engine) localImage(ctx context.Context, name string, from source) (*image.InspectResponse, error) {
	found, err := e.ImageInspect(ctx, name)
	if errdefs.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, e.Wrap(err, "looking for the image %s", name)
	}
	p := from.platform()
	if p == nil || found.Architecture == p.Architecture && (p.Variant == "" || found.Variant == "" || found.Variant == p.Variant) {
		return &found, nil
	}
	// In containerd's store one image has several platforms, and the engine
	// describes its own unless it is asked for another.
	if versions.LessThan(e.ClientVersion(), "1.49") {
		return nil, nil
	}
	other, err := e.ImageInspect(ctx, found.ID, client.ImageInspectWithPlatform(p))
	if errdefs.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, e.Wrap(err, "looking for the image %s for %s", name, from.Platform)
	}
	found.Config = other.Config // its id is a manifest's, from which no container can be made
	return &found, nil
}

// reviewImage says which image a new sandbox would get, and pulls nothing.
func (e *engine) reviewImage(ctx context.Context, s spec, review *sdk.Review) error {
	local, err := e.localImage(ctx, s.Image, s.source)
	if local == nil {
		return err
	}
	review.Fingerprints = map[string]string{"image": local.ID}
	name, err := reference.ParseNormalizedNamed(s.Image)
	if s.Pull != pullAlways || s.isID() || err != nil {
		return nil
	}
	askCtx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	login, _ := dockerclient.EncodedLogin(reference.Domain(name)) // if the registry refuses, that becomes a warning below
	remote, err := e.DistributionInspect(askCtx, reference.TagNameOnly(name).String(), login)
	if err != nil {
		review.Warnings = append(review.Warnings, fmt.Sprintf("cannot tell whether the registry has a newer %s: %s", s.Image, dockerclient.ErrorText(err)))
		return ctx.Err()
	}
	digest := remote.Descriptor.Digest.String()
	if !slices.ContainsFunc(local.RepoDigests, func(pulled string) bool { return strings.HasSuffix(pulled, "@"+digest) }) {
		// The new id is unknown until the pull. Any value but the old id plans a replacement.
		review.Fingerprints["image"] = digest
	}
	return nil
}

// obtainImage finds, pulls or builds the image of a new sandbox.
func (b *backend) obtainImage(ctx context.Context, e *engine, s spec, req sdk.CreateRequest) (origin, error) {
	if s.Build != nil {
		return b.fetchOnce(ctx, digestOf(s.source), func() (origin, error) { return e.build(ctx, s, req.Ref.Owner, req.Progress) })
	}
	return b.fetchOnce(ctx, digestOf([]any{s.Image, s.Platform, s.Pull}), func() (origin, error) {
		local, err := e.localImage(ctx, s.Image, s.source)
		name := strings.TrimSuffix(s.Image+" for "+s.Platform, " for ")
		switch {
		case err != nil:
			return origin{}, err
		case local != nil && (s.Pull != pullAlways || s.isID()):
			return originOf(local), nil
		case s.isID():
			return origin{}, sdk.Errorf(sdk.CodeInvalid, "the engine has no image %s, and an id cannot be pulled; load it, or give a name", name)
		case s.Pull == pullNever:
			return origin{}, sdk.Errorf(sdk.CodeInvalid, `the engine has no image %s, and pull is "never"; pull or load it yourself, or remove that setting`, name)
		}
		if err := e.pull(ctx, s.source, b.settings.PullTimeout, req.Progress); err != nil {
			return origin{}, err
		}
		if local, err = e.localImage(ctx, s.Image, s.source); local == nil {
			return origin{}, cmp.Or(err, sdk.Errorf(sdk.CodeInvalid, "the registry has no image %s; check platform", name))
		}
		return originOf(local), nil
	})
}

// fetchOnce shares one run of fetch among the callers that want the same image.
func (b *backend) fetchOnce(ctx context.Context, key string, fetch func() (origin, error)) (origin, error) {
	for {
		select {
		case result := <-b.fetches.DoChan(key, func() (any, error) { return fetch() }):
			// The caller that ran fetch may have been cancelled; then run it again.
			if ctx.Err() != nil || !errors.Is(result.Err, context.Canceled) {
				if fetched, ok := result.Val.(origin); ok {
					return fetched, result.Err
				}
				return origin{}, fmt.Errorf("fetching the image gave a %T", result.Val)
			}
		case <-ctx.Done():
			return origin{}, ctx.Err()
		}
	}
}

func (e *engine) pull(ctx context.Context, from source, timeout time.Duration, progress func(string)) error {
	name, err := reference.ParseNormalizedNamed(from.Image)
	if err != nil {
		return sdk.Errorf(sdk.CodeInvalid, "reading the image's name: %w", err)
	}
	progress("pulling " + from.Image)
	login, loginErr := dockerclient.EncodedLogin(reference.Domain(name))
	pullCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stream, err := e.ImagePull(pullCtx, reference.TagNameOnly(name).String(), image.PullOptions{RegistryAuth: login, Platform: from.Platform})
	if err == nil {
		err = dockerclient.ReadProgress(stream, downloads(from.Image, progress))
	}
	switch {
	case err == nil || ctx.Err() != nil:
		return ctx.Err()
	case pullCtx.Err() != nil:
		// Not an outage, or sbx would begin the same pull again.
		return sdk.Errorf(sdk.CodeInvalid, "pulling %s took more than %s; raise the backend's pull_timeout, or pull it beforehand", from.Image, timeout)
	case dockerclient.IsOutage(err) && !errdefs.IsUnavailable(err): // that one is the registry's
		return e.Endpoint.Unreachable(err)
	case dockerclient.IsRateLimited(err):
		return sdk.Errorf(sdk.CodeQuota, "cannot pull %s: %s; try again later, or run `docker login %s` for a higher limit", from.Image, dockerclient.ErrorText(err), reference.Domain(name))
	case dockerclient.IsDiskFull(err):
		return sdk.Errorf(sdk.CodeInternal, "cannot pull %s: %s; make room on the engine's disk", from.Image, dockerclient.ErrorText(err))
	case dockerclient.IsPullDenied(err):
		fix := fmt.Sprintf("check the name, and if the image is private run `docker login %s`", reference.Domain(name))
		if loginErr != nil {
			fix = "your login could not be read: " + loginErr.Error()
		}
		return sdk.Errorf(sdk.CodeDenied, "cannot pull %s: %s; %s", from.Image, dockerclient.ErrorText(err), fix)
	case dockerclient.IsImageUnknown(err):
		return sdk.Errorf(sdk.CodeInvalid, "cannot pull %s: %s; check its name, tag and platform", from.Image, dockerclient.ErrorText(err))
	default:
		return sdk.Errorf(sdk.CodeUnavailable, "cannot pull %s: %s; check that the engine can reach %s", from.Image, dockerclient.ErrorText(err), reference.Domain(name))
	}
}

// downloads sums up a pull's layers, once a second.
func downloads(name string, progress func(string)) func(dockerclient.Progress) {
	type layer struct{ done, size int64 }
	layers, shown := map[string]layer{}, time.Now()
	return func(r dockerclient.Progress) {
		switch r.Status {
		case "Downloading":
			layers[r.ID] = layer{r.ProgressDetail.Current, max(r.ProgressDetail.Current, r.ProgressDetail.Total)}
		case "Download complete":
			layers[r.ID] = layer{layers[r.ID].size, layers[r.ID].size}
		}
		var all layer
		for _, l := range layers {
			all = layer{all.done + l.done, all.size + l.size}
		}
		if all.size > 0 && time.Since(shown) >= time.Second {
			shown = time.Now()
			progress(fmt.Sprintf("pulling %s: %s of %s", name, units.BytesSize(float64(all.done)), units.BytesSize(float64(all.size))))
		}
	}
}

func (e *engine) images(ctx context.Context, selected selector) ([]image.Summary, error) {
	listed, err := dockerclient.List(ctx, e.ImageList, image.ListOptions{All: true, Filters: selected.filters()})
	return slices.DeleteFunc(listed, func(i image.Summary) bool { return !selected.matches(i.Labels) }), e.Wrap(err, "listing images")
}
