package docker_test

import (
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestCachesOutliveSandboxes(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		build, deps := newName(), newName()
		spec := specOf(at(sdk.LevelReadOnly), object{"user": "1234"})
		spec.Caches = []sdk.Cache{{Key: build, Path: "~/.cache/build"}, {Key: deps, Path: "web/deps"}}
		first := must(s.try(spec))(t)
		first.sh("echo one >~/.cache/build/f && echo two >web/deps/f && touch ~/.cache/other ~/other")
		first.refuses("touch web/other", "Read-only")
		wantError(t, s.RemoveCache(s.ctx, sdk.RemoveCacheRequest{Key: build}), sdk.CodeDenied, build)
		lastHad := time.Now().Truncate(time.Second)
		first.destroy()

		must(s.Collect(s.ctx, sdk.CollectRequest{Owner: s.owner, Grace: time.Hour}))(t)
		find := func(key string) sdk.CacheInfo {
			caches := append(must(s.Caches(s.ctx))(t), sdk.CacheInfo{Key: key, Location: "nowhere"})
			return caches[slices.IndexFunc(caches, func(c sdk.CacheInfo) bool { return c.Key == key })]
		}
		if cache := find(build); cache.InUse || cache.LastUsed.Before(lastHad) {
			t.Errorf("got %+v, want a cache that was last used after %v", cache, lastHad)
		}

		second := s.create(closed, nil)
		second.sh("echo kept >~/note")
		spec = specOf(closed, nil)
		spec.Caches = []sdk.Cache{{Key: build, Path: "~/build"}, {Key: deps, Path: "/var/deps"}}
		must(s.Update(s.ctx, sdk.UpdateRequest{Ref: second.ref, Spec: spec}))(t)
		second.want("echo ~ $(cat ~/note ~/build/f /var/deps/f)", "/root kept one two")
		equal(t, "whether it is in use", find(build).InUse, true)
		second.destroy()

		for _, key := range []string{build, deps, deps} {
			check(t, s.RemoveCache(s.ctx, sdk.RemoveCacheRequest{Key: key}))
			equal(t, "the location of a removed cache", find(key).Location, "nowhere")
		}
	})
}

func TestCachesAreChecked(t *testing.T) {
	s := onDocker(t)
	for message, caches := range map[string][]sdk.Cache{
		"key":         {{Key: "../x", Path: "/a"}},
		`".."`:        {{Key: "a", Path: "../a"}},
		"would cover": {{Key: "a", Path: "~"}},
		"overlaps":    {{Key: "a", Path: "deps"}, {Key: "b", Path: "/workspace/deps/b"}},
	} {
		spec := specOf(closed, nil)
		spec.Caches = caches
		wantError(t, errorOf(s.Review(s.ctx, sdk.ReviewRequest{Spec: spec})), sdk.CodeInvalid, message)
	}
	spec := specOf(closed, object{"image": s.derive("VOLUME /store/db")})
	spec.Caches = []sdk.Cache{{Key: newName(), Path: "/store"}}
	wantError(t, errorOf(s.try(spec)), sdk.CodeInvalid, "VOLUME /store/db")
}

func TestCacheIsMadeByManyAtOnce(t *testing.T) {
	s := onDocker(t)
	spec := specOf(closed, object{"user": "nobody"})
	spec.Caches = []sdk.Cache{{Key: newName(), Path: "/cache"}}
	var group errgroup.Group
	var sandboxes [3]*sandbox
	for i := range sandboxes {
		process := s.with(nil)
		group.Go(func() (err error) {
			sandboxes[i], err = process.try(spec)
			return err
		})
	}
	check(t, group.Wait())
	for i, x := range sandboxes {
		x.want("printf x >>/cache/f; cat /cache/f", "xxx"[:i+1])
	}
}
