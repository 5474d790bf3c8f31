package docker_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestOwnNameAndPort80(t *testing.T) {
	onBoth(t, func(_ *testing.T, s *site) {
		x := s.create(at(sdk.LevelWorkspaceWrite), object{"user": "nobody"})
		x.want(`echo served >index.html; httpd -p 80; wget -qO- "http://$(hostname)/"`, "served")
	})
}

func TestLoopbackHasIPv6(t *testing.T) {
	if _, err := os.Stat("/proc/sys/net/ipv6"); err != nil {
		rig.Skip(t, "IPv6 on loopback", "the kernel has none")
	}
	onBoth(t, func(_ *testing.T, s *site) {
		s.create(closed, nil).want(`echo served >index.html; httpd -p "[::1]:80"; wget -qO- "http://[::1]/"`, "served")
	})
}

func TestLocaleIsUTF8IfTheImageHasItAndNamesNoOther(t *testing.T) {
	const look = `echo "${LANG-none}"`
	s := onDocker(t)
	const locale = "RUN mkdir -p /usr/lib/locale/C.utf8"
	s.create(closed, nil).want(look, "none")
	s.create(closed, object{"image": s.derive(locale)}).want(look, "C.UTF-8")
	s.create(closed, object{"image": s.derive(locale, "ENV LANG=POSIX")}).want(look, "POSIX")
}

func TestUserHasAnEntryAndAHome(t *testing.T) {
	const look = `echo kept >>~/file; echo "$USER $(id -un):$(id -gn) $HOME $(grep -c :4242: /etc/passwd) $(wc -l <~/file)"`
	onBoth(t, func(t *testing.T, s *site) {
		user := object{"user": "4242"}
		x := s.create(closed, user)
		x.want(look, "sandbox sandbox:sandbox /home/sbx 1 1")
		x.update(at(sdk.LevelReadOnly), user)
		x.want(look, "sandbox sandbox:sandbox /home/sbx 1 2")

		spec := mounted(projectOf(t, someone), nil)
		spec.Policy = at(sdk.LevelWorkspaceWrite)
		x = must(s.try(spec))(t)
		x.want(look, "sandbox sandbox:sandbox /home/sbx 1 1")
		x.refuses("touch /etc/passwd", "touch: /etc/passwd")
	})
}

func TestHomeThatCannotBeWrittenIsReplaced(t *testing.T) {
	s := onDocker(t)
	image := s.derive("RUN echo app:x:1234:1234::/home/app:/bin/sh >>/etc/passwd && mkdir -p /root && touch /root/file")
	s.create(closed, object{"image": image, "user": "app"}).want("touch ~/file; echo ~", "/home/app")
	roots := object{"image": s.derive("RUN mkdir -p /root && touch /root/file", "ENV HOME=/root"), "user": "nobody"}
	s.create(closed, roots).want("touch ~/file; echo ~", "/home/sbx")
	s.create(at(sdk.LevelReadOnly), roots).want("touch ~/file; echo ~", "/tmp/.home")
}

func TestMountedPasswdIsLeftAlone(t *testing.T) {
	s := onDocker(t)
	const content = "root:x:0:0::/root:/bin/sh\n"
	passwd := writeFile(t, t.TempDir()+"/passwd", content, 0o644)
	s.create(closed, object{"user": "4242", "mounts": []object{{"source": passwd, "target": "/etc/passwd", "writable": true}}}).sh("touch ~/file")
	equal(t, "the mounted file", string(must(os.ReadFile(passwd))(t)), content)
}

func TestGitWorksInAMountedWorktreeOrSubmodule(t *testing.T) {
	s := onDocker(t, rig.Debian)
	dir := projectOf(t, 0)
	rig.Checkouts(t, dir)
	check(t, exec.Command("chown", "-R", "4242:4242", dir).Run())
	for source, subjects := range map[string]string{"worktree": "main library", "main/sub": "library inner"} {
		x := must(s.try(mounted(dir+"/"+source, object{"image": rig.Debian},
			sdk.Guard{Path: ".git", Kind: sdk.GuardReadOnly}, sdk.Guard{Path: "sub", Kind: sdk.GuardPinned}, sdk.Guard{Path: "sub/.git", Kind: sdk.GuardReadOnly},
			sdk.Guard{Path: "sub/sub", Kind: sdk.GuardPinned}, sdk.Guard{Path: "sub/sub/.git", Kind: sdk.GuardReadOnly})))(t)
		x.want("echo $(git log --format=%s; git -C sub log --format=%s)", subjects)
		must(s.Stop(s.ctx, x.ref))(t)
		equal(t, "the container", must(s.Start(s.ctx, x.ref))(t).BackendID, x.info.BackendID)
		x.want("echo edit >>file; git rev-parse --show-toplevel; git status --short", "/workspace\n M file")
		x.refuses("git add file", "Read-only")
		x.refuses("echo >>.git", "Read-only")
		x.refuses("cat /.sbx/git"+dir+"/main/file", "No such file")
	}
}
