package conformance

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk"
)

func cacheChecks() []check {
	return []check{
		{"capability/cache", "Creating a sandbox with a cache works if it is declared, and is refused as unsupported if not.", cacheBothWays},
		{"cache/is-shared-and-kept", "Sandboxes that name a cache share it, others do not see it, and it outlives them until it is removed, which is denied while one has it.", cacheIsSharedAndKept},
		{"cache/is-writable-by-its-users", "The sandbox's user can write to a new cache, and so can any other user that commands run as.", cacheIsWritableByItsUsers},
		{"cache/is-writable-when-readonly", "A cache is writable even in a workspace that is not.", cacheIsWritableWhenReadOnly},
	}
}

// newCacheKey returns an unused key, whose cache is removed after the sandboxes
// that the check makes from now on.
func (t *trial) newCacheKey() string {
	key := newName()
	t.cleanup(func(ctx context.Context) error {
		return t.withRestart(ctx, func(p *plugin) error { return p.RemoveCache(ctx, sdk.RemoveCacheRequest{Key: key}) })
	})
	return key
}

func (t *trial) cacheRequest(key, path string) sdk.CreateRequest {
	req := t.createRequest(t.newRef())
	req.Spec.Caches = []sdk.Cache{{Key: key, Path: path}}
	return req
}

// needCaches skips the check if the backend has no caches under the target's policy.
func (t *trial) needCaches(spec sdk.Spec) {
	t.need(sdk.CapCaches)
	if err := errorOf(t.plugin.Review(t.ctx, sdk.ReviewRequest{Spec: spec})); sdk.CodeOf(err) == sdk.CodeUnsupported {
		t.end(StatusSkip, "%v", err)
	}
}

func (t *trial) wantCache(key, want string) {
	caches, err := t.plugin.Caches(t.ctx)
	t.ok("Caches", err)
	got := "absent"
	if i := slices.IndexFunc(caches, func(c sdk.CacheInfo) bool { return c.Key == key }); i >= 0 {
		if got = "unused"; caches[i].InUse {
			got = "in use"
		}
	}
	equal(t, "the cache", got, want)
}

func cacheBothWays(t *trial) {
	caches := []sdk.Cache{{Key: t.newCacheKey(), Path: "/sbx-conformance/cache"}}
	t.specBothWays(sdk.CapCaches, func(s *sdk.Spec) { s.Caches = caches }, func(b *box) { b.sh("touch /sbx-conformance/cache/file") })
}

func cacheIsSharedAndKept(t *trial) {
	key := t.newCacheKey()
	remove := func() error { return t.plugin.RemoveCache(t.ctx, sdk.RemoveCacheRequest{Key: key}) }
	destroy := func(b *box) { t.ok("Destroy", t.destroy(t.ctx, sdk.DestroyRequest{Ref: b.ref})) }
	req := t.cacheRequest(key, "~/.cache/"+key)
	t.needCaches(req.Spec)
	first, second := t.createWith(t.plugin, req), t.createWith(t.plugin, t.cacheRequest(key, "deep/cache"))
	first.sh("printf one >~/.cache/" + key + "/file; touch ~/.cache/beside")
	second.wantOutput("printf two >>deep/cache/file; cat deep/cache/file", "onetwo")
	t.shared().sh("test ! -e ~/.cache/" + key + "/file")

	destroy(first)
	if t.host.Support(sdk.CapStop).Available {
		second.stop()
	}
	t.wantCache(key, "in use")
	t.refused("RemoveCache of a cache that a sandbox has", remove(), sdk.CodeDenied)
	destroy(second)
	t.wantCache(key, "unused")

	later := t.createWith(t.plugin, t.cacheRequest(key, "cache"))
	later.wantOutput("cat cache/file", "onetwo")
	destroy(later)
	t.ok("RemoveCache", remove())
	t.wantCache(key, "absent")
}

func cacheIsWritableByItsUsers(t *trial) {
	req := t.cacheRequest(t.newCacheKey(), "cache")
	t.needCaches(req.Spec)
	b := t.createWith(t.plugin, req)
	users := []string{""}
	// Root can write anywhere, and is the default user on many targets.
	if t.host.Support(sdk.CapUser).Available {
		users = append(users, "65534:65534")
	}
	for _, user := range users {
		write := shell("touch cache/by-" + user)
		write.User = user
		result, err := b.rt.Exec(b.ctx, write)
		if b.ok("Exec", err); result.ExitCode != 0 {
			t.failf("expected the user %q to be able to write to the cache, but it is %s", user, b.sh("ls -ldn cache/."))
		}
	}
}

func cacheIsWritableWhenReadOnly(t *trial) {
	t.need(sdk.CapLevelReadOnly)
	req := t.cacheRequest(t.newCacheKey(), "build/cache")
	req.Spec.Policy.Level = sdk.LevelReadOnly
	t.needCaches(req.Spec)
	b := t.createWith(t.plugin, req)
	b.wantOutput("printf yes >build/cache/file; cat build/cache/file", "yes")
	if b.succeeds("touch build/beside") {
		t.failf("expected the workspace around the cache to stay read-only, but it wrote there")
	}
}
