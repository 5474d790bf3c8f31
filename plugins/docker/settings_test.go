package docker_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/volume"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestHardenedDefaults(t *testing.T) {
	onBoth(t, func(_ *testing.T, s *site) {
		const rawSocket = `ping -c 1 127.0.0.1`
		x := s.create(closed, nil)
		x.want("grep NoNewPrivs /proc/self/status", "NoNewPrivs:\t1")
		x.want("ls /sys/class/net", "lo")
		x.want("find / -xdev -type s; find /run /var/run -type s 2>/dev/null; true", "")
		x.refuses(rawSocket, "permission denied")
		x.refuses("mknod /tmp/null c 1 3", "not permitted")
		x.refuses("touch /.sbx/bin/file", "Read-only")
		x.refuses("touch /.sbx/run/shared/file", "No such file")

		s.create(closed, object{"cap_add": []string{"cap_net_raw", "MKNOD"}}).sh(rawSocket + " && mknod /tmp/null c 1 3")
	})
}

func TestNoNewPrivileges(t *testing.T) {
	s := onDocker(t, rig.Debian)
	x := s.create(closed, object{"image": rig.Debian})
	x.sh("cp /usr/bin/id /id && chmod 4755 /id")
	output, _, err := x.exec(sdk.ExecRequest{User: "nobody", Line: "/id -u"})
	check(t, err)
	equal(t, "the uid of a setuid program", output, "65534")

	// The same files in a container with the engine's defaults.
	image := must(s.engine.ContainerCommit(s.ctx, x.info.BackendID, container.CommitOptions{Changes: []string{"LABEL sbx.owner=nobody"}}))(t).ID
	control := must(s.engine.ContainerCreate(s.ctx, &container.Config{Image: image, User: "nobody", Entrypoint: []string{"sh", "-c", "/id -u | grep -x 0"}},
		&container.HostConfig{NetworkMode: "none"}, nil, nil, ""))(t).ID
	check(t, s.engine.ContainerStart(s.ctx, control, container.StartOptions{}))
	ended, _ := s.engine.ContainerWait(s.ctx, control, container.WaitConditionNotRunning)
	equal(t, "the control's status", (<-ended).StatusCode, 0)

	// That container has inherited the sandbox's id, and is not sbx's to remove.
	x.destroy()
	check(t, s.engine.ContainerRemove(s.ctx, control, container.RemoveOptions{}))
}

func TestNetwork(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		// The rig's network holds nothing but its engines' bridges.
		listener := must(net.Listen("tcp4", ":0"))(t)
		defer listener.Close()
		go func() {
			_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "outside") }))
		}()
		x := s.create(open, nil)
		fetch := fmt.Sprintf("wget -qO- http://%s:%d", x.gateway(), listener.Addr().(*net.TCPAddr).Port)
		x.want(fetch, "outside")
		x.update(closed, nil)
		x.refuses(fetch, "unreachable")
	})
}

func TestSettings(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		shown, changed, named := t.TempDir(), t.TempDir(), newName()
		writeFile(t, shown+"/file", "shown", 0o644)
		check(t, os.Chmod(shown, 0o777))
		check(t, os.Chmod(changed, 0o777))
		must(s.engine.VolumeCreate(s.ctx, volume.CreateOptions{Name: named}))(t)
		settings := object{
			"user": "nobody:0", "shell": []string{"/bin/sh", "-ec"}, "platform": "linux/" + runtime.GOARCH,
			"runtime": must(s.engine.Info(s.ctx))(t).DefaultRuntime, "shm_size": 8 << 20,
			"extra_hosts": object{"db.example.com": "192.0.2.7"},
			"tmpfs":       []object{{"target": "/scratch", "size": 1 << 20}},
			"mounts":      []object{{"source": shown, "target": "/shown"}, {"source": changed, "target": "/changed", "writable": true}, {"volume": named, "target": "/named"}},
		}
		x := s.create(closed, settings)
		x.want("echo $(id -u):$(id -g); touch own", "65534:0")
		x.refuses("false; echo carried on", "")
		x.want("df -k /dev/shm /scratch | awk 'NR > 1 { print $2 }'; touch /scratch/file", "8192\n1024")
		x.want("awk '/db.example.com/ { print $1 }' /etc/hosts", "192.0.2.7")
		x.want("cat /shown/file; echo written >/changed/file", "shown")
		x.refuses("touch /shown/other", "Read-only")
		x.refuses("touch /named/other", "Read-only")
		equal(t, "the file on the host", string(must(os.ReadFile(changed+"/file"))(t)), "written\n")
		equal(t, "the warnings", strings.Join(s.review(closed, settings).Warnings, "\n"),
			"mounts lets the sandbox read "+shown+"\nmounts lets the sandbox change "+changed+"\nmounts lets the sandbox read the volume "+named)

		x.destroy()
		check(t, s.engine.VolumeRemove(s.ctx, named, false))
	})
}

func TestWeakeningSettingsWarn(t *testing.T) {
	s := onDocker(t)
	equal(t, "the number of warnings by default", len(s.review(closed, nil).Warnings), 0)
	for warning, settings := range map[string]object{
		"capability SYS_PTRACE": {"cap_add": []string{"cap_sys_ptrace"}},
		"GPU":                   {"gpus": "all"},
		"an engine's socket":    {"mounts": []object{{"source": strings.TrimPrefix(s.host, "unix://"), "target": "/sock"}}},
	} {
		if got := s.review(closed, settings).Warnings; len(got) != 1 || !strings.Contains(got[0], warning) {
			t.Errorf("%v gives the warnings %q, want one about %s", settings, got, warning)
		}
	}
}

func TestBadSpecsAreRefused(t *testing.T) {
	s := onDocker(t)
	mounting := func(m object) object { return object{"mounts": []object{m}} }
	for _, c := range []struct {
		policy   sdk.Policy
		settings object
		code     sdk.Code
		text     string
	}{
		{closed, object{"image": "Not A Name"}, sdk.CodeInvalid, "is not a name"},
		{closed, object{"image": "a", "build": object{"context": "/"}}, sdk.CodeInvalid, "keep one"},
		{closed, object{"build": object{"context": t.TempDir()}}, sdk.CodeInvalid, "Dockerfile"},
		{closed, object{"platform": "windows/amd64"}, sdk.CodeInvalid, "linux/amd64"},
		{closed, object{"gpus": "some"}, sdk.CodeInvalid, "a count"},
		{closed, object{"extra_hosts": object{"db": "db"}}, sdk.CodeInvalid, "IP address"},
		{closed, object{"compose_project": "My Shop"}, sdk.CodeInvalid, "lower-case"},
		{closed, object{"runtime": "runsc"}, sdk.CodeUnsupported, "runc"},
		{closed, object{"tmpfs": []object{{"target": "relative"}}}, sdk.CodeInvalid, "absolute"},
		{closed, object{"tmpfs": []object{{"target": "/a"}, {"target": "/a/"}}}, sdk.CodeInvalid, "two mounts"},
		{closed, mounting(object{"target": "/a"}), sdk.CodeInvalid, "a source or a volume"},
		{closed, mounting(object{"source": "/usr", "target": "/x/../.sbx/bin"}), sdk.CodeInvalid, "which sbx provides"},
		{closed, mounting(object{"source": s.home + "/..", "target": "/a"}), sdk.CodeInvalid, "sbx's own folder"},
		{closed, mounting(object{"volume": newName(), "target": "/a"}), sdk.CodeInvalid, "docker volume create"},
		{at(sdk.LevelReadOnly), mounting(object{"source": "/usr", "target": "/a", "writable": true}), sdk.CodeUnsupported, "writable"},
		{at(sdk.LevelWorkspaceWrite), object{"cap_add": []string{"sys_admin"}}, sdk.CodeUnsupported, "SYS_ADMIN"},
		{limited(sdk.Limits{Memory: 1 << 20}), nil, sdk.CodeInvalid, "16 MiB"},
		{limited(sdk.Limits{PIDs: 2}), nil, sdk.CodeInvalid, "limits.pids"},
	} {
		wantError(t, errorOf(s.Review(s.ctx, sdk.ReviewRequest{Spec: specOf(c.policy, c.settings)})), c.code, c.text)
		wantError(t, errorOf(s.try(specOf(c.policy, c.settings))), c.code, c.text)
	}
}

func TestFailureToStartLeavesNothing(t *testing.T) {
	s := onDocker(t)
	for reason, settings := range map[string]object{
		`no user "ghost"`:  {"user": "ghost"},
		"device driver":    {"gpus": "all"}, // which shows that the engine was asked
		"CAP_NONSENSE":     {"cap_add": []string{"NONSENSE"}},
		"for linux/mips64": {"platform": "linux/mips64", "pull": "never"},
	} {
		if _, err := s.try(specOf(closed, settings)); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%v: got %v, want an error that says %q", settings, err, reason)
		}
		s.wantNothingLeft()
	}
}

func TestMissingSourceIsNotMade(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		missing := t.TempDir() + "/missing"
		_, err := s.Review(s.ctx, sdk.ReviewRequest{Spec: specOf(closed, object{"mounts": []object{{"source": missing, "target": "/a"}}})})
		wantError(t, err, sdk.CodeInvalid, missing, "does not exist")
		if _, err := s.try(specOf(closed, object{"mounts": []object{{"source": missing, "target": "/a"}}})); err == nil || !strings.Contains(err.Error(), missing) {
			t.Errorf("got %v, want an error that names %s", err, missing)
		}
		equal(t, "whether it is still missing", os.IsNotExist(errorOf(os.Stat(missing))), true)
	})
}

func TestMemoryLimitFailsOnlyTheCommand(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const hog = "dd if=/dev/zero of=/dev/null bs=100M count=1"
		s.create(closed, nil).sh(hog)
		x := s.create(limited(sdk.Limits{Memory: 48 << 20}), nil)
		// Each of the many is smaller than the guest.
		const many = "for i in $(seq 40); do (dd if=/dev/zero bs=2M count=1 | sleep 600) 2>/dev/null & done; "
		for _, line := range []string{hog, many + hog} {
			_, code, err := x.exec(sdk.ExecRequest{Line: line})
			check(t, err)
			equal(t, "the status", code, 137)
		}
		equal(t, "the status", must(x.Inspect(s.ctx, x.ref))(t).Status, sdk.StatusRunning)
		equal(t, "the cause of a later stop", must(x.Stop(s.ctx, x.ref))(t).Cause, sdk.CauseRequested)
		equal(t, "the limit with swap", x.container().HostConfig.MemorySwap, 48<<20)
	})
}

func TestProcessLimitFailsOnlyTheCommand(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		const many = "for i in $(seq 40); do sleep 600 & echo $i >count; done"
		s.create(closed, nil).sh(many)
		x := s.create(limited(sdk.Limits{PIDs: 20}), object{"user": "nobody"})
		x.refuses(many, "can't fork")
		if count := must(strconv.Atoi(x.sh("read n <count; echo $n")))(t); count < 15 || count > 19 {
			t.Errorf("%d processes started beside the shell, want nearly 19", count)
		}

		// With every place taken, the guest still serves.
		runtime := must(x.Connect(s.ctx, x.ref))(t)
		defer runtime.Close()
		signals, started, ended := make(chan sdk.Signal, 1), make(chan struct{}), make(chan error)
		go func() {
			ended <- errorOf(runtime.Exec(s.ctx, sdk.ExecRequest{Argv: []string{"sleep", "600"}, Signals: signals, Started: func() { close(started) }}))
		}()
		<-started
		x.refuses("true", "resource temporarily unavailable")
		if _, err := x.Start(s.ctx, x.ref); err == nil || !strings.Contains(err.Error(), "no command can run in the sandbox (resource temporarily") {
			t.Errorf("a start, which promises that commands can run, gave %v", err)
		}
		for range 100 {
			check(t, runtime.WriteFile(s.ctx, sdk.WriteRequest{Path: "file", Content: strings.NewReader("yes")}))
		}
		signals <- sdk.SignalKill
		check(t, <-ended)
		x.want("echo up", "up")
	})
}

func TestCPULimitReachesTheKernel(t *testing.T) {
	onBoth(t, func(_ *testing.T, s *site) {
		s.create(limited(sdk.Limits{CPU: 0.5}), nil).want("cd /sys/fs/cgroup; cat cpu.max cpu/cpu.cfs_quota_us 2>/dev/null | cut -d' ' -f1", "50000")
	})
}

func TestNamesAndLabels(t *testing.T) {
	s := onDocker(t)
	x := s.create(at(sdk.LevelWorkspaceWrite), object{"compose_project": "auto"})
	details := x.container()
	equal(t, "the name", details.Name, "/sbx-shop-web-"+x.ref.ID)
	equal(t, "the backend id", x.info.BackendID, details.ID[:12])
	for name := range details.Config.Labels {
		equal(t, "whether "+name+" is Compose's, outside Compose", strings.Contains(name, "compose"), false)
	}
	for _, m := range details.Mounts {
		if m.Type == "volume" && m.Destination != "/.sbx/bin" {
			labels := must(s.engine.VolumeInspect(s.ctx, m.Name))(t).Labels
			equal(t, "the labels of "+m.Destination, labels["sbx.id"]+" "+labels["sbx.owner"], x.ref.ID+" "+s.owner)
		}
	}
}

func TestCompose(t *testing.T) {
	s := onDocker(t)
	project := func(x *sandbox) string { return x.container().Config.Labels["com.docker.compose.project"] }
	member := s.create(closed, object{"compose_project": s.owner})
	labels := member.container().Config.Labels
	equal(t, "the project", project(member), s.owner)
	equal(t, "oneoff", labels["com.docker.compose.oneoff"], "False")
	equal(t, "whether it has a service and a hash", labels["com.docker.compose.service"] != "" && labels["com.docker.compose.config-hash"] != "", true)

	// A process is known to be in a container by that container's /etc/hostname.
	inside := s.with(nil, func(cmd *exec.Cmd) {
		cmd.Path = must(exec.LookPath("unshare"))(t)
		cmd.Args = append([]string{"unshare", "--mount", "/bin/sh", "-c", `mount --bind "$0" /etc/hostname && exec "$@"`, member.container().HostnamePath}, cmd.Args...)
	})
	equal(t, "the project found by auto", project(inside.create(closed, object{"compose_project": "auto"})), s.owner)
	equal(t, "the project without the setting", project(inside.create(closed, nil)), "")

	member.update(closed, nil)
	equal(t, "the project once the setting is removed", project(member), "")

	// Compose leaves this label on the images that it builds.
	outsider := s.create(closed, object{"image": s.derive("LABEL com.docker.compose.project=" + s.owner)})
	outsider.serve("web", script("exec sleep 1000"))
	equal(t, "the project of an outsider's service", outsider.serviceContainer("web").Config.Labels["com.docker.compose.project"], "")
}

func TestGroupAdd(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		image := s.derive("RUN echo video:x:44: >>/etc/group && echo shown >/frames && chown 0:44 /frames && chmod 640 /frames")
		x := s.create(closed, object{"image": image, "user": "nobody"})
		x.refuses("cat /frames", "Permission denied")
		x.update(closed, object{"image": image, "user": "nobody", "group_add": []string{"video", "999"}})
		x.want("cat /frames; id -G | cut -d' ' -f2-", "shown\n44 999")
		for user, groups := range map[string]string{"nobody": " 44 999", "root": "0"} {
			output, _, err := x.exec(sdk.ExecRequest{Line: "id -G", User: user})
			check(t, err)
			equal(t, "whether "+output+" ends with "+groups, strings.HasSuffix(output, groups), true)
		}
		wantError(t, errorOf(s.try(specOf(closed, object{"group_add": []string{"absent"}}))), sdk.CodeInvalid, `no group "absent"`)
	})
}
