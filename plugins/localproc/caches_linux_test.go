package localproc_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk"
)

func (m *machine) cached(policy sdk.Policy, at ...string) sdk.Spec {
	m.t.Helper()
	if err := must(m.Probe(m.t.Context()))(m.t).Require(sdk.CapCaches); err != nil {
		m.t.Skip(err)
	}
	spec := m.spec(policy, paths{})
	for i, path := range at {
		spec.Caches = append(spec.Caches, sdk.Cache{Key: fmt.Sprint("key", i), Path: path})
	}
	return spec
}

func TestCacheFollowsNoLinkAndLosesNoFile(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	spec := m.cached(closed, "~/link/cache", "file", "/var/cache/tool")
	s := m.create(closed, paths{})
	s.succeeds("ln -s " + m.home + " ~/link; echo mine >file")
	review := must(m.Review(t.Context(), sdk.ReviewRequest{Spec: spec, Current: new(m.spec(closed, paths{}))}))(t)
	if review.Impact != sdk.ImpactRestart {
		t.Errorf("the impact is %v, want a restart", review.Impact)
	}
	s.update(spec)
	if got := s.succeeds("touch ~/link/cache/a ~/link/beside file/b /var/cache/tool/c && cat file.moved-*"); got != "mine" {
		t.Errorf("the file that was in the way holds %q", got)
	}
	if entries := must(os.ReadDir(m.home))(t); len(entries) > 0 {
		t.Errorf("the link was followed, and its target holds %v", entries)
	}
}

func TestCacheRestoredIntoCacheDir(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	saved := m.dir + "/shown/saved"
	file := writeFile(t, saved+"/localproc-caches/key0/data/dir/file", "old\n", 0o644)
	writeFile(t, saved+"/beside", "", 0o644)
	check(t, os.Chmod(filepath.Dir(file), 0o700))
	m = m.changed(func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, "SBX_CACHE_DIR="+saved) })
	m.createFrom(m.cached(readOnly, "build")).succeeds("echo new >>build/dir/file && touch build/dir/more")
	if got := string(must(os.ReadFile(file))(t)); got != "old\nnew\n" {
		t.Errorf("the cache's file holds %q", got)
	}
	other := m.create(closed, paths{Read: []string{m.dir + "/shown"}})
	other.succeeds("cat " + saved + "/beside")
	other.fails("cat "+file, "No such file")
}

func TestCacheInMountedWorkspace(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	if err := must(m.Probe(t.Context()))(t).Require(sdk.CapMount); err != nil {
		t.Skip(err)
	}
	mount := &sdk.Mount{Source: m.dir + "/project", Guards: []sdk.Guard{{Path: "app", Kind: sdk.GuardPinned}, {Path: "app/hooks", Kind: sdk.GuardReadOnly}}}
	writeFile(t, mount.Source+"/app/hooks/one", "", 0o644)
	check(t, os.Symlink(m.home, mount.Source+"/link"))
	for path, reason := range map[string]string{"app": "protects", "app/hooks/x": "protects", "link/x": "a file or a link"} {
		spec := m.cached(closed, path)
		spec.Mount = mount
		_, err := m.Review(t.Context(), sdk.ReviewRequest{Spec: spec})
		wantError(t, err, sdk.CodeInvalid, reason)
	}
	spec := m.cached(closed, "app/modules")
	spec.Mount = mount
	m.createFrom(spec).succeeds("touch app/modules/x")
	must(os.Stat(m.state + "/localproc-caches/key0/data/x"))(t)
}

func TestCacheRefusals(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	refused := func(spec sdk.Spec, code sdk.Code, reason string) {
		t.Helper()
		_, err := m.Review(t.Context(), sdk.ReviewRequest{Spec: spec})
		wantError(t, err, code, reason)
	}
	for path, reason := range map[string]string{
		"/": "own folders", ".": "own folders", "~/": "own folders", "/var": "own folders", "~other/x": "only", "../x": `".."`,
		"/usr/lib/x": "system folder", "/proc/x": "system folder", "/sbx/guest": "system folder",
	} {
		refused(m.cached(closed, path), sdk.CodeInvalid, reason)
	}
	refused(m.cached(closed, "~/a", "~/a/b"), sdk.CodeInvalid, "overlaps the cache")
	refused(m.cached(unconfined, "~/a"), sdk.CodeUnsupported, "cache")
	spec := m.cached(closed, "~/a")
	spec.Caches[0].Key = "../up"
	refused(spec, sdk.CodeInvalid, "key")
}

func TestCacheRemovalRacesWithStarts(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	spec := m.cached(closed, "~/cache")
	boxes := make([]sandbox, 20)
	var calls sync.WaitGroup
	for i := range boxes {
		ref := newRef()
		boxes[i] = sandbox{ref: ref, m: m}
		t.Cleanup(func() { check(t, m.Destroy(context.Background(), sdk.DestroyRequest{Ref: ref})) })
		calls.Go(func() {
			if _, err := m.Create(t.Context(), sdk.CreateRequest{Ref: ref, Spec: spec}); err != nil {
				t.Error(err)
			}
		})
		calls.Go(func() {
			err := m.fullBackend.(sdk.CacheKeeper).RemoveCache(t.Context(), sdk.RemoveCacheRequest{Key: "key0"})
			if err != nil && sdk.CodeOf(err) != sdk.CodeDenied {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	for i, s := range boxes {
		if got := s.succeeds("echo >>~/cache/count; wc -l <~/cache/count"); got != fmt.Sprint(i+1) {
			t.Fatalf("sandbox %d counts %s", i+1, got)
		}
	}
}

func TestCollectFinishesARemovalOfACache(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	kept := writeFile(t, m.state+"/localproc-caches/key0/data/file", "", 0o644)
	left := writeFile(t, m.state+"/localproc-caches/.removed-key0.ABC/data/file", "", 0o644)
	for _, dryRun := range []bool{true, false} {
		garbage := must(m.Collect(t.Context(), sdk.CollectRequest{Owner: "tests", DryRun: dryRun}))(t)
		if _, err := os.Stat(left); len(garbage.Removed) != 1 || (err == nil) != dryRun {
			t.Errorf("with DryRun %v it reports %q, and looking for the file gives %v", dryRun, garbage.Removed, err)
		}
	}
	must(os.Stat(kept))(t)
}
