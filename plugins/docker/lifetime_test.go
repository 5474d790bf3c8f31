package docker_test

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/volume"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

func (x *sandbox) wantDead() {
	x.t.Helper()
	_, _, err := x.exec(sdk.ExecRequest{Line: "true"})
	wantError(x.t, err, sdk.CodeDied)
}

func TestCausesOfDeath(t *testing.T) {
	s := onDocker(t)
	x := s.create(limited(sdk.Limits{Memory: 32 << 20}), nil)
	id, fill := x.info.BackendID, sdk.ExecRequest{Line: "cat /dev/zero >>/dev/shm/file"}
	x.sh("echo yes >kept; kill -TERM 1; kill -INT 1")
	for _, c := range []struct {
		end    func() error
		cause  sdk.Cause
		detail string
	}{
		{func() error { return s.engine.ContainerStop(s.ctx, id, container.StopOptions{}) }, sdk.CauseRequested, "stopped"},
		{func() error { return s.engine.ContainerPause(s.ctx, id) }, sdk.CauseRequested, "paused"},
		{func() error { return s.engine.ContainerKill(s.ctx, id, "KILL") }, sdk.CauseCrashed, "killed"},
		{func() error {
			// Memory in files outlives the commands that are killed for it.
			for _, _, err := x.exec(fill); err == nil; {
				_, _, err = x.exec(fill)
			}
			return nil
		}, sdk.CauseOutOfMemory, "memory"},
	} {
		waited := make(chan sdk.Sandbox, 1)
		go func() {
			info, _ := s.Wait(s.ctx, x.ref)
			waited <- info
		}()
		x.want("cat kept", "yes")
		check(t, c.end())
		for _, info := range []sdk.Sandbox{<-waited, must(s.Inspect(s.ctx, x.ref))(t), must(s.List(s.ctx, sdk.ListRequest{Owner: s.owner}))(t)[0]} {
			if info.Status != sdk.StatusStopped || info.Cause != c.cause || !strings.Contains(info.Detail, c.detail) {
				t.Errorf("got %+v, want it stopped, %s and %q", info, c.cause, c.detail)
			}
		}
		x.wantDead()
		x.through(s.with(object{"transport": "engine"})).wantDead()
		must(s.Start(s.ctx, x.ref))(t)
	}

	check(t, s.engine.ContainerRemove(s.ctx, id, container.RemoveOptions{Force: true}))
	wantError(t, errorOf(s.Inspect(s.ctx, x.ref)), sdk.CodeNotFound)
	x.wantDead()
	equal(t, "whether the workspace outlives its container", len(s.held()) > 0, true)
	x.destroy()
}

func TestFrozenGuestIsReported(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		spec := specOf(closed, nil)
		spec.Lifetime.KeepAlive = time.Hour
		x := must(s.try(spec))(t)
		detail := func() string { return must(s.Inspect(s.ctx, x.ref))(t).Detail }
		equal(t, "the detail of a healthy sandbox", detail(), "")

		guest := must(os.FindProcess(x.container().State.Pid))(t)
		check(t, guest.Signal(syscall.SIGSTOP))
		eventually(t, "the guest is frozen", func() bool { return strings.Contains(detail(), "frozen") })
		listed := must(s.List(s.ctx, sdk.ListRequest{Owner: s.owner}))(t)[0]
		equal(t, "the listed status", listed.Status, sdk.StatusRunning)
		equal(t, "the listed detail", listed.Detail, detail())

		check(t, guest.Signal(syscall.SIGCONT))
		x.want("echo up", "up")
		equal(t, "the detail afterwards", detail(), "")

		check(t, guest.Signal(syscall.SIGSTOP))
		eventually(t, "the guest is frozen again", func() bool { return strings.Contains(detail(), "frozen") })
		equal(t, "the cause of a stop", must(s.Stop(s.ctx, x.ref))(t).Cause, sdk.CauseRequested)
	})
}

func TestRestartByHand(t *testing.T) {
	s := onDocker(t)
	x := s.create(closed, nil)
	check(t, s.engine.ContainerRestart(s.ctx, x.info.BackendID, container.StopOptions{}))
	x.want("echo up", "up")
	host, connections := s.alias()
	x.through(s.with(object{"host": host})).refuses("touch /.sbx/run/shared/file", "No such file")
	equal(t, "the number of connections to the engine", connections.Load(), 0)
}

// Between a start by hand and the next command, the shared folder is the sandbox's to fill.
func TestSharedFolderIsNotTrusted(t *testing.T) {
	s := onDocker(t)
	const nobody = 65534
	dir := shortDir(t)
	check(t, os.Chown(dir, nobody, nobody))
	program := writeFile(t, dir+"/plugin", string(must(os.ReadFile(must(os.Executable())(t)))(t)), 0o755)
	host, _ := s.alias()
	s.home = dir + "/home"
	user := s.with(object{"host": host}, env("HOME="+dir), func(cmd *exec.Cmd) {
		const drop = `chown 65534 "$PLUGIN_UNIX_SOCKET_DIR" && exec setpriv --reuid=65534 --regid=65534 --clear-groups "$@"`
		cmd.Path, cmd.Args, cmd.Dir = "/bin/sh", []string{"sh", "-c", drop, "sh", program, serveWord}, dir
	})
	x := user.create(closed, nil)
	equal(t, "the mode of the plugin's folder", must(os.Stat(s.home+"/docker"))(t).Mode().Perm(), 0o700)

	decoy := dir + "/decoy.sock"
	reached := s.forward(must(net.Listen("unix", decoy))(t))
	check(t, os.Chmod(decoy, 0o666))
	check(t, s.engine.ContainerRestart(s.ctx, x.info.BackendID, container.StopOptions{}))
	x.through(s.with(object{"transport": "engine"})).sh("cd /.sbx/run/shared && mkdir -p locked/in && chmod 0 locked && ln -sf " + decoy + " guest.sock")
	equal(t, "the number of folders planted", len(must(filepath.Glob(s.home+"/docker/*/shared/locked"))(t)), 1)

	x.want("echo up", "up")
	equal(t, "the number of connections through the link", reached.Load(), 0)
	x.destroy()
	s.wantNothingLeft()
}

// inventory names all that an engine holds.
func (s *site) inventory() string {
	var names []string
	for _, c := range must(s.engine.ContainerList(s.ctx, container.ListOptions{All: true}))(s.t) {
		names = append(names, c.Names[0])
	}
	for _, v := range must(s.engine.VolumeList(s.ctx, volume.ListOptions{}))(s.t).Volumes {
		if !strings.HasPrefix(v.Name, "sbx-guest-") {
			names = append(names, v.Name)
		}
	}
	for _, n := range must(s.engine.NetworkList(s.ctx, network.ListOptions{}))(s.t) {
		names = append(names, n.Name)
	}
	for _, i := range must(s.engine.ImageList(s.ctx, image.ListOptions{All: true}))(s.t) {
		names = append(names, i.ID)
	}
	slices.Sort(names)
	return strings.Join(names, "\n")
}

func TestEngineOfItsOwn(t *testing.T) {
	inSlot(t)
	daemon := rig.OwnDocker(t)
	s := newSite(t, daemon.Host)
	settings := object{"image": s.derive("VOLUME /data")}
	before := s.inventory()

	x := s.create(closed, settings)
	x.sh("echo yes >kept")
	x.update(at(sdk.LevelWorkspaceWrite), settings)

	daemon.Stop()
	spec := specOf(closed, settings)
	for _, plugin := range []*site{s, s.with(nil)} {
		for _, err := range []error{
			errorOf(plugin.Probe(s.ctx)), errorOf(plugin.Review(s.ctx, sdk.ReviewRequest{Spec: spec})), errorOf(plugin.try(spec)),
			errorOf(plugin.Inspect(s.ctx, x.ref)), errorOf(plugin.List(s.ctx, sdk.ListRequest{Owner: s.owner})), errorOf(plugin.Wait(s.ctx, x.ref)),
			errorOf(plugin.Start(s.ctx, x.ref)), errorOf(plugin.Stop(s.ctx, x.ref)), errorOf(plugin.Update(s.ctx, sdk.UpdateRequest{Ref: x.ref, Spec: spec})),
			plugin.Destroy(s.ctx, sdk.DestroyRequest{Ref: x.ref}), func() error { _, _, err := x.through(plugin).exec(sdk.ExecRequest{Line: "true"}); return err }(),
		} {
			wantError(t, err, sdk.CodeUnavailable, daemon.Host, "start the engine")
		}
	}
	daemon.Start()
	equal(t, "the status after a restart", must(s.Inspect(s.ctx, x.ref))(t).Status, sdk.StatusStopped)
	x.wantDead()
	must(s.Start(s.ctx, x.ref))(t)
	x.want("cat kept", "yes")
	x.destroy()
	equal(t, "what the engine holds", s.inventory(), before)

	// An interrupted fill leaves the guest's volume without its link.
	guests := s.guestVolumes()
	equal(t, "the number of guest volumes", len(guests), 1)
	spoiler := must(s.engine.ContainerCreate(s.ctx, &container.Config{Image: rig.Busybox, Cmd: []string{"sh", "-c", "truncate -s 1000 /v/current/sbx && rm /v/current"}},
		&container.HostConfig{NetworkMode: "none", Mounts: []mount.Mount{{Type: mount.TypeVolume, Source: guests[0].Name, Target: "/v"}}}, nil, nil, ""))(t).ID
	check(t, s.engine.ContainerStart(s.ctx, spoiler, container.StartOptions{}))
	ended, _ := s.engine.ContainerWait(s.ctx, spoiler, container.WaitConditionNotRunning)
	equal(t, "the status of spoiling the volume", (<-ended).StatusCode, 0)
	s.create(closed, nil).want("echo up", "up")
}
