package docker_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

const someone = 4242

func projectOf(t *testing.T, uid int) string {
	dir := must(filepath.EvalSymlinks(t.TempDir()))(t)
	check(t, os.Chown(dir, uid, uid))
	return dir
}

func mounted(dir string, settings object, guards ...sdk.Guard) sdk.Spec {
	spec := specOf(closed, settings)
	spec.Mount = &sdk.Mount{Source: dir, Guards: guards}
	return spec
}

func TestMountKeepsItsOwner(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		dir := projectOf(t, someone)
		x := must(s.try(mounted(dir, object{"user": "4242:50"})))(t)
		x.want("id -u; id -g; touch ~/file", "4242\n50")
		equal(t, "the host path", must(s.Inspect(s.ctx, x.ref))(t).HostPath, dir)
		equal(t, "the folder's group", must(os.Stat(dir))(t).Sys().(*syscall.Stat_t).Gid, someone)
		equal(t, "the number of files made in the folder", len(must(os.ReadDir(dir))(t)), 0)
	})
}

func TestGuardsFollowTheFolder(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		dir := projectOf(t, 0)
		secret, later := writeFile(t, dir+"/secret", "old", 0o644), dir+"/later"
		withIdentity := func(identity string) sdk.Spec {
			return mounted(dir, nil, sdk.Guard{Path: "later", Kind: sdk.GuardReadOnly}, sdk.Guard{Path: "secret", Kind: sdk.GuardHidden, Identity: identity})
		}
		x := must(s.try(withIdentity("1")))(t)
		x.sh("echo yes >/kept; touch /dev/shm/running")
		must(s.Update(s.ctx, sdk.UpdateRequest{Ref: x.ref, Spec: withIdentity("1")}))(t)
		x.sh("ls /dev/shm/running")

		check(t, os.Rename(writeFile(t, dir+"/saved", "new", 0o644), secret))
		x.want("cat secret", "new")
		equal(t, "the impact of a replaced file", s.impact(withIdentity("1"), withIdentity("2")), sdk.ImpactRestart)
		updated := must(s.Update(s.ctx, sdk.UpdateRequest{Ref: x.ref, Spec: withIdentity("2")}))(t)
		equal(t, "the container", updated.BackendID, x.info.BackendID)
		x.want("cat secret", "")

		must(s.Stop(s.ctx, x.ref))(t)
		check(t, os.Remove(secret))
		writeFile(t, later, "", 0o644)
		must(s.Start(s.ctx, x.ref))(t)
		x.want("cat /kept; ls -A", "yes\nlater")
		x.refuses("touch later", "Read-only")
		equal(t, "the number of containers", strings.Count(strings.Join(s.held(), "\n"), "container "), 1)

		moved := mounted(projectOf(t, 0), nil)
		equal(t, "the impact of another folder", s.impact(withIdentity("2"), moved), sdk.ImpactReplace)
		wantError(t, errorOf(s.Update(s.ctx, sdk.UpdateRequest{Ref: x.ref, Spec: moved})), sdk.CodeInvalid, "replace")
	})
}

func TestMountHidesOwnFolder(t *testing.T) {
	s := onDocker(t)
	dir := projectOf(t, 0)
	s.home = dir + "/data/sbx"
	writeFile(t, s.home+"/state", "state", 0o644)
	x := must(s.with(nil).try(mounted(dir, nil)))(t)
	x.want("ls -A data; ls -A data/sbx", "sbx")
	x.refuses("mv data moved", "busy")
	x.destroy()
}

func TestMountReview(t *testing.T) {
	s := onDocker(t)
	dir := projectOf(t, someone)
	warnings := func(dir string) string {
		return strings.Join(must(s.Review(s.ctx, sdk.ReviewRequest{Spec: mounted(dir, nil)}))(t).Warnings, "\n")
	}
	equal(t, "whether a user's folder is warned of", strings.Contains(warnings(dir), "setuid"), false)
	equal(t, "whether root's folder is warned of", strings.Contains(warnings(projectOf(t, 0)), "setuid"), true)

	link := t.TempDir() + "/link"
	check(t, os.Symlink(dir, link))
	for text, spec := range map[string]sdk.Spec{
		"through a link":      mounted(link, nil),
		"not a project's":     mounted(dir+"/missing", nil),
		"sbx's own folder":    mounted(s.home, nil),
		"run as its owner":    mounted(dir, object{"user": "root"}),
		"SYS_ADMIN":           mounted(dir, object{"cap_add": []string{"SYS_ADMIN"}}),
		"a way around":        mounted(dir, object{"mounts": []object{{"source": dir, "target": "/again"}}}),
		"a target outside":    mounted(dir, object{"tmpfs": []object{{"target": "/workspace/scratch"}}}),
		"without that VOLUME": mounted(dir, object{"image": s.derive("VOLUME /workspace/cache")}),
		"can keep":            mounted(dir, nil, sdk.Guard{Path: "../up", Kind: sdk.GuardPinned}),
	} {
		wantError(t, errorOf(s.try(spec)), sdk.CodeInvalid, text)
	}
}

func TestMountNeedsTheEnginesFiles(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		dir := projectOf(t, 0)
		kept := writeFile(t, dir+"/kept", "yes", 0o644)
		check(t, os.Chtimes(dir, time.Time{}, time.Unix(1, 0))) // or both folders could be made in one tick of the clock
		// Only the plugin sees these two folders. The engine has another at the first path.
		apart := s.with(nil, func(cmd *exec.Cmd) {
			const cover = `/bin/mount -t tmpfs none "$0" && mkdir "$0/inner" && exec "$@"`
			cmd.Path, cmd.Args = must(exec.LookPath("unshare"))(t), append([]string{"unshare", "--mount", "/bin/sh", "-c", cover, dir}, cmd.Args...)
		})
		for _, source := range []string{dir, dir + "/inner"} {
			wantError(t, errorOf(apart.try(mounted(source, nil))), sdk.CodeUnsupported, "does not see this machine's files", "remove mount")
			s.wantNothingLeft()
		}
		equal(t, "the number of files in the engine's folder", len(must(os.ReadDir(dir))(t)), 1)
		equal(t, "its file", string(must(os.ReadFile(kept))(t)), "yes")
	})
}
