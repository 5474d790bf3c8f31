package docker_test

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"golang.org/x/sync/errgroup"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestShelllessImage(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		x := s.create(at(sdk.LevelWorkspaceWrite), object{"image": rig.Empty, "user": "1234"})
		runtime := must(x.Connect(s.ctx, x.ref))(t)
		defer runtime.Close()
		for _, path := range []string{"file", "/tmp/file", "/home/sbx/file"} {
			check(t, runtime.WriteFile(s.ctx, sdk.WriteRequest{Path: path, Content: strings.NewReader("yes")}))
		}
		x.refuses("true", "/bin/sh: command not found")
	})
}

func TestRootGetsAHomeThatTheImageLacks(t *testing.T) {
	onBoth(t, func(_ *testing.T, s *site) {
		s.create(closed, object{"image": s.derive("RUN rm -rf /root")}).want("touch ~/file && echo ~", "/root")
	})
}

func TestImageSettings(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		name := s.derive(
			"RUN echo app:x:1000:1000::/home/app:/bin/sh >>/etc/passwd && mkdir /data /home/app && echo seed >/data/seed && chown 1000 /data /home/app",
			"USER app", "WORKDIR /data", "VOLUME /data", "STOPSIGNAL SIGUSR1", `ENTRYPOINT ["touch", "/tmp/entered"]`, `HEALTHCHECK --interval=1s CMD false`,
			"ENV PATH=/opt/bin:/bin GREETING=hello GODEBUG=inittrace=1 LD_PRELOAD=/missing.so",
		)
		settings := object{"image": name}
		x := s.create(closed, settings)
		x.want(`echo $(id -u) $HOME $PWD $PATH $GREETING $GODEBUG $LD_PRELOAD`, "1000 /home/app /workspace /opt/bin:/bin hello inittrace=1 /missing.so")
		x.want("touch own /data/own; cat /data/seed; ls /tmp", "seed")
		x.refuses("ls /.sbx/run", "Permission denied")
		listing, _, err := x.exec(sdk.ExecRequest{User: "0", Line: "ls /.sbx/run"})
		check(t, err)
		equal(t, "whether root sees the guest's socket", strings.Contains(listing, "guest.sock"), true)

		details := x.container()
		for _, emptied := range []string{"GODEBUG=", "LD_PRELOAD="} {
			equal(t, "whether the guest has "+emptied, slices.Contains(details.Config.Env, emptied), true)
		}
		equal(t, "whether a health check runs", details.State.Health != nil && details.State.Health.Status != "", false)
		for _, m := range details.Mounts {
			if m.Type == "volume" && !strings.HasPrefix(m.Name, "sbx") {
				t.Errorf("%s is the anonymous volume %s", m.Destination, m.Name)
			}
		}
		equal(t, "the fingerprint", x.info.Fingerprints["image"], s.review(closed, settings).Fingerprints["image"])
		equal(t, "the cause of a stop", must(x.Stop(s.ctx, x.ref))(t).Cause, sdk.CauseRequested)

		x.update(at(sdk.LevelWorkspaceWrite), settings)
		x.want(`echo $(id -u) $GODEBUG $(ls /data)`, "1000 inittrace=1 own seed")
		x.refuses("touch /data/more", "Read-only")
	})
}

func TestImageNamesAreNormalized(t *testing.T) {
	s := onDocker(t)
	for given, want := range map[string]string{
		"docker.io/library/python:3.13": "python:3.13",
		"library/python:latest":         "python",
		"registry.example.com/a/b:1":    "registry.example.com/a/b:1",
		"":                              "debian:stable-slim",
	} {
		review := s.review(closed, object{"image": given, "pull": "missing"})
		equal(t, "the settings", string(must(json.Marshal(review.Settings))(t)), `{"image":"`+want+`"}`)
		equal(t, "the number of fingerprints of a missing image", len(review.Fingerprints), 0)
	}
}

func TestMovedTagChangesTheFingerprint(t *testing.T) {
	s := onDocker(t)
	name := s.derive()
	x := s.create(closed, object{"image": name})
	check(t, s.engine.ImageTag(s.ctx, s.derive(), name))
	if now := s.review(closed, object{"image": name}).Fingerprints["image"]; now == "" || now == x.info.Fingerprints["image"] {
		t.Errorf("the fingerprint is %q after the tag has moved from %q", now, x.info.Fingerprints["image"])
	}
}

// publish puts an image in the rig's registry, and not on the engine.
func (s *site) publish(name, content string) {
	_, user, password := rig.Registry(s.t)
	local := s.derive("RUN echo " + content + " >/content")
	before, _ := s.engine.ImageInspect(s.ctx, name)
	check(s.t, s.engine.ImageTag(s.ctx, local, name))
	s.drain(s.engine.ImagePush(s.ctx, name, image.PushOptions{RegistryAuth: must(registry.EncodeAuthConfig(registry.AuthConfig{Username: user, Password: password}))(s.t)}))
	must(s.engine.ImageRemove(s.ctx, local, image.RemoveOptions{}))(s.t)
	must(s.engine.ImageRemove(s.ctx, name, image.RemoveOptions{}))(s.t)
	if before.ID != "" {
		check(s.t, s.engine.ImageTag(s.ctx, before.ID, name))
	}
}

func loggedIn(t *testing.T, address, user, password string) func(*exec.Cmd) {
	auth := base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
	return env("DOCKER_CONFIG=" + filepath.Dir(writeFile(t, t.TempDir()+"/config.json", fmt.Sprintf(`{"auths":{"http://%s":{"auth":%q}}}`, address, auth), 0o600)))
}

func TestPull(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		address, user, password := rig.Registry(t)
		name := address + "/" + s.owner
		s.publish(name, "first")
		member := s.with(nil, loggedIn(t, address, user, password))

		wantError(t, errorOf(s.try(specOf(closed, object{"image": name}))), sdk.CodeDenied, "docker login "+address)
		wantError(t, errorOf(s.with(nil, loggedIn(t, address, user, "wrong")).try(specOf(closed, object{"image": name}))), sdk.CodeDenied, name)
		wantError(t, errorOf(member.try(specOf(closed, object{"image": name + ":absent"}))), sdk.CodeInvalid, "cannot pull", "tag")
		wantError(t, errorOf(member.try(specOf(closed, object{"image": name, "pull": "never"}))), sdk.CodeInvalid, "never")
		equal(t, "the number of fingerprints before a pull", len(member.review(closed, object{"image": name, "pull": "always"}).Fingerprints), 0)
		s.wantNothingLeft()

		member.create(closed, object{"image": name}).want("cat /content", "first")
	})
}

func TestPullAlways(t *testing.T) {
	s := onDocker(t)
	address, user, password := rig.Registry(t)
	name := address + "/" + s.owner
	always := object{"image": name, "pull": "always"}
	s.publish(name, "first")
	s = s.with(nil, loggedIn(t, address, user, password))
	drifts := func(x *sandbox, settings object) bool {
		return s.review(closed, settings).Fingerprints["image"] != x.info.Fingerprints["image"]
	}

	first := s.create(closed, always)
	equal(t, "drift at first", drifts(first, always), false)
	s.publish(name, "second")
	equal(t, "drift once the registry has moved on", drifts(first, always), true)
	equal(t, "drift without pull = always", drifts(first, object{"image": name}), false)
	second := s.create(closed, always)
	second.want("cat /content", "second")
	equal(t, "drift after the pull", drifts(second, always), false)
}

func TestTwentySandboxesPullOnceThroughACredentialHelper(t *testing.T) {
	s := onDocker(t)
	address, user, password := rig.Registry(t)
	name, dir := address+"/"+s.owner, t.TempDir()
	s.publish(name, "shared")
	writeFile(t, dir+"/config.json", fmt.Sprintf(`{"credHelpers":{%q:"test"}}`, address), 0o600)
	writeFile(t, dir+"/docker-credential-test", fmt.Sprintf("#!/bin/sh\necho \"$1 $(cat)\" >>%s/asked\necho '{\"Username\":%q,\"Secret\":%q}'\n", dir, user, password), 0o755)
	s = s.with(nil, env("DOCKER_CONFIG="+dir, "PATH="+dir+":/usr/bin:/bin"))

	var pulls atomic.Int32
	var group errgroup.Group
	for range 20 {
		group.Go(func() error {
			return errorOf(s.Create(s.ctx, sdk.CreateRequest{Ref: s.newRef(), Spec: specOf(closed, object{"image": name}), Progress: func(message string) {
				if message == "pulling "+name {
					pulls.Add(1)
				}
			}}))
		})
	}
	check(t, group.Wait())
	equal(t, "the number of pulls shown", pulls.Load(), 1)
	equal(t, "what the helper was asked", string(must(os.ReadFile(dir+"/asked"))(t)), "get "+address+"\n")
	equal(t, "the number of sandboxes", len(must(s.List(s.ctx, sdk.ListRequest{Owner: s.owner}))(t)), 20)
}

func TestPullHasItsOwnDeadline(t *testing.T) {
	s := onDocker(t)
	silent := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	spec := specOf(closed, object{"image": silent.Addr().String() + "/slow"})
	wantError(t, errorOf(s.with(object{"pull_timeout": 200 * time.Millisecond}).try(spec)), sdk.CodeInvalid, "pull_timeout")
	check(t, silent.Close())
	wantError(t, errorOf(s.try(spec)), sdk.CodeUnavailable, "cannot pull", "can reach "+silent.Addr().String())
}

func TestBuild(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		dir := t.TempDir()
		dockerfile := "FROM " + rig.Busybox + "\nARG WORD\nENV WORD=$WORD\nCOPY . /app\n"
		writeFile(t, dir+"/build/Recipe", dockerfile, 0o644)
		writeFile(t, dir+"/.dockerignore", "build\n*.log\nvendor\n!vendor/kept\n", 0o644)
		for _, name := range []string{"code", "noise.log", "vendor/kept", "vendor/dropped"} {
			writeFile(t, dir+"/"+name, s.owner, 0o644)
		}
		check(t, errors.Join(os.Mkdir(dir+"/spool", 0o755), os.Chmod(dir+"/spool", 0o777|os.ModeSticky)))
		settings := func(word string) object {
			return object{"build": object{"context": dir, "dockerfile": "build/Recipe", "args": object{"WORD": word}}}
		}
		fingerprint := func(word string) string { return s.review(closed, settings(word)).Fingerprints["build"] }

		first := s.create(closed, settings("one"))
		first.want("echo $WORD $(find /app -type f | sort)", "one /app/code /app/vendor/kept")
		first.want("stat -c %a /app/spool", "1777")
		equal(t, "the fingerprint", fingerprint("one"), first.info.Fingerprints["build"])
		equal(t, "the image's owner", must(s.engine.ImageInspect(s.ctx, first.container().Image))(t).Config.Labels["sbx.owner"], s.owner)

		writeFile(t, dir+"/noise.log", "more", 0o644)
		check(t, os.Chtimes(dir+"/code", time.Time{}, time.Unix(1e9, 0)))
		equal(t, "the fingerprint after changes that do not count", fingerprint("one"), first.info.Fingerprints["build"])
		must(s.Create(s.ctx, sdk.CreateRequest{Ref: s.newRef(), Spec: specOf(closed, settings("one")), Progress: func(message string) {
			t.Errorf("an unchanged context says %q", message)
		}}))(t)

		equal(t, "whether an argument counts", fingerprint("two") != fingerprint("one"), true)
		writeFile(t, dir+"/code", "changed", 0o644)
		equal(t, "whether content counts", fingerprint("one") != first.info.Fingerprints["build"], true)
		s.create(closed, settings("one")).want("cat /app/code", "changed")

		writeFile(t, dir+"/build/Recipe", dockerfile+"COPY missing /\n", 0o644)
		wantError(t, errorOf(s.try(specOf(closed, settings("one")))), sdk.CodeInvalid, "building", "missing")
	})
}

func TestMountPointsDoNotChangeABuild(t *testing.T) {
	s, dir := onDocker(t), t.TempDir()
	writeFile(t, dir+"/Dockerfile", "FROM "+rig.Busybox+"\nCOPY . /built\n", 0o644)
	settings := object{"build": object{"context": dir}, "tmpfs": []object{{"target": "/app/web/cache"}}, "mounts": []object{
		{"source": dir, "target": "/app", "writable": true},
		{"source": dir + "/var/data", "target": "/data", "create": true},
		{"source": writeFile(t, t.TempDir()+"/file", "shown", 0o644), "target": "/app/web/file"},
	}}
	x := s.create(closed, settings)
	x.want("cat /app/web/file; touch /app/web/cache/x", "shown")
	unchanged := func() bool { return s.review(closed, settings).Fingerprints["build"] == x.info.Fingerprints["build"] }
	equal(t, "whether the build is the same", unchanged(), true)
	writeFile(t, dir+"/var/data/mine", "", 0o644)
	equal(t, "whether it is the same with a file in such a folder", unchanged(), false)
}

func TestDynamicallyLinkedGuest(t *testing.T) {
	s := onDocker(t)
	if _, err := exec.LookPath("gcc"); err != nil {
		rig.Skip(t, "a C compiler", "gcc is not installed")
	}
	program := t.TempDir() + "/plugin"
	compile := exec.Command("go", "build", "-o", program, "./testdata/plugin")
	compile.Env = append(os.Environ(), "CGO_ENABLED=1")
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	dynamic := func(cmd *exec.Cmd) { cmd.Path = program }

	x := s.with(object{"transport": "engine"}, dynamic).create(at(sdk.LevelReadOnly), object{"user": "nobody"})
	x.want("id -u; ls /.sbx/bin/current/libc.so.*", "65534\n/.sbx/bin/current/libc.so.6")
	// The guest must start itself to lead a terminal's session, or a command's exit hangs up on its children.
	const leader = `if [ "$(cut -d ' ' -f 6 /proc/$$/stat)" = $$ ]; then echo command; else echo guest; fi`
	output, _, err := x.exec(sdk.ExecRequest{Line: leader, Terminal: &sdk.WindowSize{Columns: 80, Rows: 24}})
	check(t, err)
	equal(t, "the session's leader", output, "guest")
	equal(t, "the cause of a stop", must(x.Stop(s.ctx, x.ref))(t).Cause, sdk.CauseRequested)
	// Another version of sbx starts it with the guest that it has.
	must(s.Start(s.ctx, x.ref))(t)
	x.through(s).want("echo up", "up")
	s.with(nil, dynamic).create(closed, object{"image": rig.Empty})
}
