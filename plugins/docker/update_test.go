package docker_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"

	"github.com/sbx-provisioner/sbx/sdk"
)

func (s *site) impact(from, to sdk.Spec) sdk.Impact {
	return must(s.Review(s.ctx, sdk.ReviewRequest{Spec: to, Current: &from}))(s.t).Impact
}

func TestLevels(t *testing.T) {
	onBoth(t, func(_ *testing.T, s *site) {
		settings := object{"image": s.derive("VOLUME /data", "ENV TMPDIR=/scratch", "RUN mkdir /scratch")}
		x := s.create(closed, settings)
		want := map[string]string{}
		for _, level := range []sdk.Level{sdk.LevelFull, sdk.LevelWorkspaceWrite, sdk.LevelReadOnly, sdk.LevelFull, sdk.LevelReadOnly} {
			x.update(at(level), settings)
			for folder, writable := range map[string]bool{
				"/etc": level == sdk.LevelFull, "/data": level == sdk.LevelFull, "/workspace": level != sdk.LevelReadOnly,
				"/root": true, "/tmp": true, "/scratch": true,
			} {
				if write := fmt.Sprintf("echo %s >>%s/log", level, folder); writable {
					x.sh(write)
					want[folder] += "\n" + string(level)
				} else {
					x.refuses(write, "Read-only")
				}
				x.want("cat "+folder+"/log", strings.TrimSpace(want[folder]))
			}
		}
	})
}

func TestStrictFromTheStart(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		settings := object{"user": "nobody"}
		x := s.create(at(sdk.LevelReadOnly), settings)
		x.want("echo $HOME; touch ~/file /tmp/file", "/home")
		x.refuses("touch file", "Read-only")
		runtime := must(x.Connect(s.ctx, x.ref))(t)
		defer runtime.Close()
		wantError(t, runtime.WriteFile(s.ctx, sdk.WriteRequest{Path: "file", Content: strings.NewReader("no")}), sdk.CodeDenied)
		x.update(at(sdk.LevelWorkspaceWrite), settings)
		x.sh("touch file; ls ~/file")
	})
}

func TestImpact(t *testing.T) {
	s := onDocker(t)
	small, large := limited(sdk.Limits{Memory: 64 << 20}), limited(sdk.Limits{Memory: 128 << 20, CPU: 0.5, PIDs: 64})
	from := specOf(small, nil)
	equal(t, "the impact of other limits", s.impact(from, specOf(large, nil)), sdk.ImpactNone)
	equal(t, "the impact of pull", s.impact(from, specOf(small, object{"pull": "never"})), sdk.ImpactNone)
	equal(t, "the impact of lifting a limit", s.impact(from, specOf(closed, nil)), sdk.ImpactRestart)
	equal(t, "the impact of a setting", s.impact(from, specOf(small, object{"shm_size": 1 << 20})), sdk.ImpactRestart)
	equal(t, "the impact of another user", s.impact(from, specOf(small, object{"user": "nobody"})), sdk.ImpactReplace)

	x := s.create(small, nil)
	first, pid := x.info, x.sh("sleep 600 >/dev/null & echo $!")
	const hog = "dd if=/dev/zero of=/dev/null bs=80M count=1"
	x.refuses(hog, "")
	x.update(large, nil)
	equal(t, "the container after other limits", x.info.BackendID, first.BackendID)
	x.sh("kill -0 " + pid + " && " + hog)

	x.update(closed, nil)
	x.sh("dd if=/dev/zero of=/dev/null bs=150M count=1")
	equal(t, "the fingerprint", x.info.Fingerprints["image"], first.Fingerprints["image"])
}

func TestAddedLimitIsNamed(t *testing.T) {
	s := onDocker(t)
	x := s.create(closed, nil)
	first := x.info.BackendID
	x.update(limited(sdk.Limits{Memory: 64 << 20}), nil)
	equal(t, "the container", x.info.BackendID, first)
	runtime := must(x.Connect(s.ctx, x.ref))(t)
	defer runtime.Close()
	result := must(runtime.Exec(s.ctx, sdk.ExecRequest{Line: "dd if=/dev/zero of=/dev/null bs=80M count=1"}))(t)
	equal(t, "the limit", result.Limit, sdk.CapLimitMemory)
}

func TestFailedUpdateKeepsFiles(t *testing.T) {
	s := onDocker(t)
	x := s.create(closed, nil)
	x.sh("echo yes >/kept")
	for _, settings := range []object{{"cap_add": []string{"NONSENSE"}}, {"gpus": "all"}} {
		if _, err := x.Update(s.ctx, sdk.UpdateRequest{Ref: x.ref, Spec: specOf(closed, settings)}); err == nil {
			t.Fatalf("the engine took %v", settings)
		}
		x.update(closed, nil)
		x.want("cat /kept", "yes")
	}
}

// interruptAt runs a call in a process that is killed as it sends its nth request for
// a change. The engine still carries that out, while the test goes on; awaitRequest
// waits for it.
func (s *site) interruptAt(n int32, call func(*site) error) (interrupted bool, awaitRequest func()) {
	socket := shortDir(s.t) + "/engine.sock"
	victim := s.with(object{"host": "unix://" + socket})
	var (
		changes  atomic.Int32
		requests sync.WaitGroup
	)
	sent := make(chan struct{})
	proxy := &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "engine" },
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) {},
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("unix", strings.TrimPrefix(s.host, "unix://"))
		}},
	}
	listener := must(net.Listen("unix", socket))(s.t)
	defer listener.Close()
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodGet && r.Method != http.MethodHead && changes.Add(1) == n {
				requests.Add(1)
				defer requests.Done()
				detached, cancel := context.WithCancel(s.ctx)
				defer cancel()
				r = r.WithContext(httptrace.WithClientTrace(detached, &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) {
					_ = victim.process.Process.Kill()
					close(sent)
				}}))
			}
			proxy.ServeHTTP(w, r)
		}))
	}()
	err := call(victim)
	if changes.Load() < n {
		check(s.t, err)
		return false, func() {}
	}
	<-sent
	return true, requests.Wait
}

func TestKilledUpdate(t *testing.T) {
	t.Parallel()
	sealed := at(sdk.LevelWorkspaceWrite)
	for name, repair := range map[string]func(*sandbox){
		"repeated":  func(x *sandbox) { x.update(sealed, nil); x.refuses("touch /more", "Read-only") },
		"undone":    func(x *sandbox) { x.update(closed, nil); x.sh("touch /more") },
		"destroyed": nil,
	} {
		t.Run(name, func(t *testing.T) {
			s := onDocker(t)
			for step, interrupted := int32(1), true; interrupted; step++ {
				x := s.create(closed, nil)
				x.sh("echo a >/kept; echo b >~/kept; echo c >kept")
				var awaitRequest func()
				interrupted, awaitRequest = s.interruptAt(step, func(victim *site) error {
					return errorOf(victim.Update(s.ctx, sdk.UpdateRequest{Ref: x.ref, Spec: specOf(sealed, nil)}))
				})
				if !interrupted && step < 6 {
					t.Fatalf("an update took only %d steps", step-1)
				}
				if name == "undone" && step == 1 {
					awaitRequest() // no request shows that a stop is under way, so it could land after the undoing
				}
				if repair != nil {
					repair(x)
					awaitRequest()
					x.want("cat /kept ~/kept kept", "a\nb\nc")
					equal(t, "the container", must(s.Inspect(s.ctx, x.ref))(t).BackendID, x.info.BackendID)
					equal(t, "the number of containers", strings.Count(strings.Join(s.held(), "\n"), "container "), 1)
				}
				check(t, s.Destroy(s.ctx, sdk.DestroyRequest{Ref: x.ref, Unsettled: repair == nil}))
				awaitRequest()
				s.wantNothingLeft()
			}
		})
	}
}

func TestKilledCreate(t *testing.T) {
	s := onDocker(t)
	for step, interrupted := int32(1), true; interrupted; step++ {
		ref := s.newRef()
		var awaitRequest func()
		interrupted, awaitRequest = s.interruptAt(step, func(victim *site) error {
			return errorOf(victim.Create(s.ctx, sdk.CreateRequest{Ref: ref, Spec: specOf(at(sdk.LevelWorkspaceWrite), nil), Name: "web"}))
		})
		if !interrupted && step < 4 {
			t.Fatalf("a create took only %d steps", step-1)
		}
		check(t, s.Destroy(s.ctx, sdk.DestroyRequest{Ref: ref, Unsettled: true, Name: "web"}))
		awaitRequest()
		s.wantNothingLeft()
	}
}

// Docker 20.10 lists a container while it fills the volumes, but knows no such id until they are full.
func TestKilledWhileVolumesFill(t *testing.T) {
	s := onDocker(t)
	const files = "5000"
	settings := object{"image": s.derive("RUN mkdir /data && cd /data && seq "+files+" | xargs touch", "VOLUME /data")}
	x := &sandbox{site: s, ref: s.newRef()}
	killAndRepeat := func(generation string, call func(*site) error) {
		t.Helper()
		victim, ended := s.with(nil), make(chan error)
		go func() { ended <- call(victim) }()
		made := filters.NewArgs(filters.Arg("label", "sbx.id="+x.ref.ID), filters.Arg("label", "sbx.generation="+generation), filters.Arg("label", "sbx.role=sandbox"))
		eventually(t, "the container to be listed", func() bool {
			return len(must(s.engine.ContainerList(s.ctx, container.ListOptions{All: true, Filters: made}))(t)) > 0
		})
		check(t, victim.process.Process.Kill())
		<-ended
		check(t, call(s))
	}

	killAndRepeat("1", func(s *site) error {
		return errorOf(s.Create(s.ctx, sdk.CreateRequest{Ref: x.ref, Spec: specOf(closed, settings)}))
	})
	x.want("ls /data | wc -l", files)

	x.sh("cd && seq " + files + " | xargs touch") // a read-only root moves the home to a volume
	killAndRepeat("2", func(s *site) error {
		return errorOf(s.Update(s.ctx, sdk.UpdateRequest{Ref: x.ref, Spec: specOf(at(sdk.LevelWorkspaceWrite), settings)}))
	})
	x.want("ls ~ | wc -l", files)
}

func TestMountsInOwnVolumes(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		shown := t.TempDir()
		file := writeFile(t, shown+"/file", "shown\n", 0o644)
		check(t, os.Chmod(shown, 0o755))
		settings := object{
			"user": "1234", "tmpfs": []object{{"target": "/workspace/app/modules"}, {"target": "/scratch"}},
			"mounts": []object{{"source": shown, "target": "/home/sbx/.config/tool"}, {"source": file, "target": "/workspace/file"}},
		}
		x := s.create(at(sdk.LevelReadOnly), settings)
		x.want("cat file ~/.config/tool/file && touch app/modules/new ~/new ~/.config/new", "shown\nshown")
		x.refuses("touch app/new", "Read-only")
		x.update(at(sdk.LevelWorkspaceWrite), settings)
		x.sh("touch app/new")
		must(x.Stop(s.ctx, x.ref))(t)
		must(x.Start(s.ctx, x.ref))(t)
		x.sh("touch /scratch/new")
	})
}

func TestCoveredVolumeKeepsItsFiles(t *testing.T) {
	s := onDocker(t)
	level := at(sdk.LevelWorkspaceWrite)
	x := s.create(level, nil)
	x.sh("echo kept >~/file")
	for _, size := range []int{1 << 20, 2 << 20} {
		x.update(level, object{"tmpfs": []object{{"target": "/root", "size": size}}})
		x.refuses("cat ~/file", "No such file")
	}
	x.update(level, nil)
	x.want("cat ~/file", "kept")
}
