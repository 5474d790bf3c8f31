package docker_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"

	"github.com/sbx-provisioner/sbx/sdk"
)

func (x *sandbox) files() sdk.Runtime {
	x.t.Helper()
	files := must(x.ConnectFiles(x.ctx, x.ref))(x.t)
	x.t.Cleanup(func() { _ = files.Close() }) // its plugin may have been killed
	return files
}

func (x *sandbox) read(files sdk.Runtime, name string) (string, error) {
	var content strings.Builder
	err := files.ReadFile(x.ctx, sdk.ReadRequest{Path: name, To: &content})
	return content.String(), err
}

func (x *sandbox) wantRead(files sdk.Runtime, name, content string) {
	x.t.Helper()
	equal(x.t, "the content of "+name, must(x.read(files, name))(x.t), content)
}

func TestReadersLeaveNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		x := s.create(closed, object{"user": "nobody"})
		x.sh("printf work >file; printf temporary >/tmp/file")
		stampIn := func(files sdk.Runtime) uint64 { return must(files.Stat(s.ctx, sdk.StatRequest{Path: "file"}))(t).Stamp }
		running := x.files()
		eventually(t, "the file has a stamp", func() bool { return stampIn(running) != 0 })
		stamp := stampIn(running)
		must(s.Stop(s.ctx, x.ref))(t)
		before := s.held()
		added := func() []string {
			return slices.DeleteFunc(s.held(), func(thing string) bool { return slices.Contains(before, thing) })
		}

		files := x.files()
		x.wantRead(files, "/workspace/file", "work")
		equal(t, "the stamp once it has stopped", stampIn(files), stamp)
		equal(t, "the number of things that reading the workspace takes", len(added()), 1)
		x.wantRead(files, "/tmp/file", "temporary")
		check(t, files.Close())
		equal(t, "what a closed reader leaves", strings.Join(added(), ", "), "")

		victim := s.with(nil)
		x.wantRead(x.through(victim).files(), "/tmp/file", "temporary")
		check(t, victim.process.Process.Kill())
		eventually(t, "the engine has removed the readers of a killed plugin", func() bool {
			return !slices.ContainsFunc(added(), func(thing string) bool { return strings.HasPrefix(thing, "container") })
		})
		if strings.HasSuffix(t.Name(), "podman") { // which keeps the commit
			must(s.Collect(s.ctx, sdk.CollectRequest{Owner: s.owner}))(t)
		}
		equal(t, "what a killed plugin leaves", strings.Join(added(), ", "), "")
	})
}

func TestWorkspaceIsReadableWithoutContainerOrImage(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		source := filepath.Dir(writeFile(t, t.TempDir()+"/shown/file", "shown", 0o644))
		name := s.derive("RUN echo app:x:1234:1234::/home/app:/bin/sh >>/etc/passwd", "USER app")
		x := s.create(at(sdk.LevelWorkspaceWrite), object{"image": name, "mounts": []object{{"source": source, "target": "/workspace/shown"}}})
		x.sh("printf work >file; chmod 600 file")
		must(s.Stop(s.ctx, x.ref))(t)
		wantWork := func(then func(sdk.Runtime)) {
			t.Helper()
			files := x.files()
			x.wantRead(files, "file", "work")
			then(files)
			check(t, files.Close())
		}
		wantWork(func(files sdk.Runtime) { x.wantRead(files, "shown/file", "shown") })

		check(t, os.RemoveAll(source))
		wantWork(func(files sdk.Runtime) { wantError(t, errorOf(x.read(files, "shown/file")), sdk.CodeNotFound) })
		if _, err := os.Stat(source); err == nil {
			t.Error("the engine has made the source of a mount")
		}

		onlyTheWorkspace := func(files sdk.Runtime) { wantError(t, errorOf(x.read(files, "/etc/passwd")), sdk.CodeDenied, "only") }
		check(t, s.engine.ContainerRemove(s.ctx, x.info.BackendID, container.RemoveOptions{}))
		wantWork(onlyTheWorkspace)
		must(s.engine.ImageRemove(s.ctx, name, image.RemoveOptions{Force: true}))(t)
		wantWork(onlyTheWorkspace)

		x.destroy()
		wantError(t, errorOf(s.ConnectFiles(s.ctx, x.ref)), sdk.CodeDied)
	})
}

func TestKilledReaderIsNotGoneFiles(t *testing.T) {
	s := onDocker(t)
	x := s.create(closed, nil)
	x.sh("printf work >file")
	must(s.Stop(s.ctx, x.ref))(t)
	files, held := x.files(), s.held()
	name := held[slices.IndexFunc(held, func(thing string) bool { return strings.Contains(thing, ".reader.") })]
	name = strings.TrimPrefix(name, "container /")
	equal(t, "the reader's log driver", must(s.engine.ContainerInspect(s.ctx, name))(t).HostConfig.LogConfig.Type, "none")
	check(t, s.engine.ContainerKill(s.ctx, name, "KILL"))
	x.wantRead(files, "file", "work")
}
