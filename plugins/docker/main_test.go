package docker_test

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/volume"
	"github.com/docker/docker/client"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/plugins/docker"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

const serveWord = "__serve"

// TestMain lets the test binary be the plugin, the guest, and stand-ins for ssh.
func TestMain(m *testing.M) {
	guest.RunIfRequested()
	if filepath.Base(os.Args[0]) == "ssh" {
		os.Exit(standInForSSH())
	}
	if len(os.Args) > 1 && os.Args[1] == serveWord {
		sdk.Serve(docker.New("test"))
		return
	}
	flag.Parse()
	parallel := flag.Lookup("test.parallel").Value
	slots = make(chan struct{}, parallel.(flag.Getter).Get().(int))
	if err := parallel.Set("1000"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// slots takes over the limit of -parallel, so that the conformance runs can be
// free of it. They are the longest tests and often wait for a timer or an
// engine, so all start at once, and the other tests fill the gaps.
var slots chan struct{}

// inSlot stands in for t.Parallel, in a test that has no parallel subtests.
func inSlot(t *testing.T) {
	t.Parallel()
	slots <- struct{}{}
	t.Cleanup(func() { <-slots })
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func wantError(t *testing.T, err error, code sdk.Code, texts ...string) {
	t.Helper()
	if sdk.CodeOf(err) != code {
		t.Fatalf("got %q error %v, want a %q error", sdk.CodeOf(err), err, code)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("the error %q does not say %q", err, text)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func newName() string { return "t" + strings.ToLower(rand.Text()[:11]) }

func writeFile(t *testing.T, path, content string, mode os.FileMode) string {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), mode))
	return path
}

type object = map[string]any

var (
	closed = sdk.Policy{Level: sdk.LevelFull, Network: sdk.Network{Mode: sdk.NetworkNone}}
	open   = sdk.Policy{Level: sdk.LevelFull, Network: sdk.Network{Mode: sdk.NetworkOpen}}
)

func at(level sdk.Level) sdk.Policy { return sdk.Policy{Level: level, Network: closed.Network} }

func limited(limits sdk.Limits) sdk.Policy {
	return sdk.Policy{Level: closed.Level, Network: closed.Network, Limits: limits}
}

// specOf fills in the busybox image.
func specOf(policy sdk.Policy, settings object) sdk.Spec {
	spec := sdk.Spec{Policy: policy, Settings: sdk.Settings{}}
	for name, value := range settings {
		spec.Settings[name], _ = json.Marshal(value)
	}
	if settings["image"] == nil && settings["build"] == nil {
		spec.Settings["image"], _ = json.Marshal(rig.Busybox)
	}
	return spec
}

// site is one owner's use of an engine. When its test ends, its sandboxes are
// destroyed, and nothing of theirs may be left.
type site struct {
	sdk.ClientBackend
	t       *testing.T
	ctx     context.Context
	host    string
	home    string
	owner   string
	engine  *client.Client
	process *exec.Cmd
}

func onDocker(t *testing.T, images ...string) *site {
	inSlot(t)
	return newSite(t, rig.Docker(t, images...))
}

// onBoth runs a test on each engine.
func onBoth(t *testing.T, test func(*testing.T, *site)) {
	t.Parallel()
	t.Run("docker", func(t *testing.T) { test(t, onDocker(t)) })
	t.Run("podman", func(t *testing.T) {
		inSlot(t)
		test(t, newSite(t, rig.Podman(t)))
	})
}

func newSite(t *testing.T, host string) *site {
	s := &site{t: t, ctx: context.WithoutCancel(t.Context()), host: host, home: t.TempDir(), owner: newName()}
	s.engine = must(client.NewClientWithOpts(client.WithHost(host), client.WithAPIVersionNegotiation()))(t)
	s = s.with(nil)
	t.Cleanup(func() {
		for _, sandbox := range must(s.List(s.ctx, sdk.ListRequest{Owner: s.owner}))(t) {
			check(t, s.Destroy(s.ctx, sdk.DestroyRequest{Ref: sdk.Ref{ID: sandbox.ID, Owner: s.owner}}))
		}
		for _, snapshot := range s.snapshots() {
			s.removeSnapshot(snapshot.ID)
		}
		s.wantNothingLeft()
		check(t, s.engine.Close())
	})
	return s
}

// with starts another process of the plugin. It sees none of the user's Docker
// settings, and reaches the site's engine unless the settings have a host.
func (s *site) with(settings object, changes ...func(*exec.Cmd)) *site {
	s.t.Helper()
	other := *s
	other.process = exec.Command(must(os.Executable())(s.t), serveWord)
	other.process.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.t.TempDir(), "DOCKER_HOST=" + s.host}
	for _, change := range changes {
		change(other.process)
	}
	plugin := must(sdk.Launch(s.ctx, sdk.LaunchOptions{Name: "docker", Command: func() *exec.Cmd { return other.process }}))(s.t)
	s.t.Cleanup(plugin.Close)
	configured := must(plugin.Configure(s.ctx, sdk.ConfigureRequest{Settings: must(sdk.EncodeSettings(settings))(s.t), Home: s.home}))(s.t)
	other.ClientBackend = configured.(sdk.ClientBackend)
	return &other
}

func env(variables ...string) func(*exec.Cmd) {
	return func(cmd *exec.Cmd) { cmd.Env = append(cmd.Env, variables...) }
}

// held lists what the engine and the home hold for the owner's sandboxes.
func (s *site) held() (things []string) {
	s.t.Helper()
	own := filters.NewArgs(filters.Arg("label", "sbx.owner="+s.owner), filters.Arg("label", "sbx.id"))
	for _, c := range retried(s.t, func() ([]container.Summary, error) {
		return s.engine.ContainerList(s.ctx, container.ListOptions{All: true, Filters: own})
	}) {
		things = append(things, "container "+c.Names[0])
	}
	// Test ids start with the owner, which also finds a volume with no labels.
	for _, v := range retried(s.t, func() (volume.ListResponse, error) { return s.engine.VolumeList(s.ctx, volume.ListOptions{}) }).Volumes {
		if strings.Contains(v.Name, s.owner) {
			things = append(things, "volume "+v.Name)
		}
	}
	for _, i := range retried(s.t, func() ([]image.Summary, error) {
		return s.engine.ImageList(s.ctx, image.ListOptions{All: true, Filters: own})
	}) {
		if strings.HasPrefix(i.Labels["sbx.id"]+i.Labels["sbx.snapshot"], s.owner) && i.Labels["sbx.owner"] == s.owner {
			things = append(things, "image "+i.ID)
		}
	}
	slices.Sort(things) // the engine lists volumes in any order
	return append(things, must(filepath.Glob(filepath.Join(s.home, "docker", s.owner+"*")))(s.t)...)
}

// retried repeats a listing, which Podman fails if another test removes something meanwhile.
func retried[T any](t *testing.T, list func() (T, error)) (listed T) {
	t.Helper()
	eventually(t, "the engine gives a listing", func() bool {
		var err error
		listed, err = list()
		return err == nil
	})
	return listed
}

func (s *site) wantNothingLeft() {
	s.t.Helper()
	if left := s.held(); len(left) > 0 {
		s.t.Errorf("left behind: %q", left)
	}
}

func (s *site) newRef() sdk.Ref { return sdk.Ref{ID: s.owner + "-" + newName()[:6], Owner: s.owner} }

func (s *site) try(spec sdk.Spec) (*sandbox, error) {
	ref := s.newRef()
	info, err := s.Create(s.ctx, sdk.CreateRequest{Ref: ref, Spec: spec, Name: "shop-web"})
	return &sandbox{site: s, ref: ref, info: info}, err
}

func (s *site) create(policy sdk.Policy, settings object) *sandbox {
	s.t.Helper()
	return must(s.try(specOf(policy, settings)))(s.t)
}

func (s *site) review(policy sdk.Policy, settings object) sdk.Review {
	s.t.Helper()
	return must(s.Review(s.ctx, sdk.ReviewRequest{Spec: specOf(policy, settings)}))(s.t)
}

// derive builds an image on busybox.
func (s *site) derive(lines ...string) string {
	s.t.Helper()
	name := "sbx.test/" + newName() + ":latest"
	dockerfile := "FROM " + rig.Busybox + "\nLABEL test=" + name + "\n" + strings.Join(lines, "\n")
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	check(s.t, archive.WriteHeader(&tar.Header{Name: "Dockerfile", Mode: 0o644, Size: int64(len(dockerfile))}))
	must(io.WriteString(archive, dockerfile))(s.t)
	check(s.t, archive.Close())
	// Podman's search of its cache fails if another test removes an image.
	built := must(s.engine.ImageBuild(s.ctx, &packed, build.ImageBuildOptions{Tags: []string{name}, NoCache: true, Remove: true, NetworkMode: "host"}))(s.t)
	s.drain(built.Body, nil)
	return name
}

// drain reads the answer to a build, push or pull.
func (s *site) drain(stream io.ReadCloser, err error) {
	s.t.Helper()
	check(s.t, err)
	defer stream.Close()
	if output := must(io.ReadAll(stream))(s.t); bytes.Contains(output, []byte(`"error`)) {
		s.t.Fatalf("%s", output)
	}
}

type sandbox struct {
	*site
	ref  sdk.Ref
	info sdk.Sandbox
}

func (x *sandbox) through(s *site) *sandbox { return &sandbox{site: s, ref: x.ref, info: x.info} }

func (x *sandbox) exec(req sdk.ExecRequest) (output string, code int, err error) {
	runtime, err := x.Connect(x.ctx, x.ref)
	if err != nil {
		return "", 0, err
	}
	defer runtime.Close()
	var stdout, stderr strings.Builder
	req.Stdout, req.Stderr = &stdout, &stderr
	result, err := runtime.Exec(x.ctx, req)
	return strings.TrimSpace(stdout.String() + stderr.String()), result.ExitCode, err
}

func (x *sandbox) sh(line string) string {
	x.t.Helper()
	output, code, err := x.exec(sdk.ExecRequest{Line: line})
	if err != nil || code != 0 {
		x.t.Fatalf("%s: status %d, %v\n%s", line, code, err, output)
	}
	return output
}

func (x *sandbox) want(line, output string) {
	x.t.Helper()
	equal(x.t, "the output of `"+line+"`", x.sh(line), output)
}

// refuses demands that a line fails, and for the given reason.
func (x *sandbox) refuses(line, reason string) {
	x.t.Helper()
	if output, code, err := x.exec(sdk.ExecRequest{Line: line}); err != nil || code == 0 || !strings.Contains(output, reason) {
		x.t.Errorf("%s: got status %d, %v and %q, want a failure that says %q", line, code, err, output, reason)
	}
}

func (x *sandbox) update(policy sdk.Policy, settings object) {
	x.t.Helper()
	x.info = must(x.Update(x.ctx, sdk.UpdateRequest{Ref: x.ref, Spec: specOf(policy, settings)}))(x.t)
}

func (x *sandbox) container() container.InspectResponse {
	x.t.Helper()
	return must(x.engine.ContainerInspect(x.ctx, x.info.BackendID))(x.t)
}

func (x *sandbox) destroy() {
	x.t.Helper()
	check(x.t, x.Destroy(x.ctx, sdk.DestroyRequest{Ref: x.ref}))
}

// gateway is the test's own address on the engine's bridge.
func (x *sandbox) gateway() string {
	x.t.Helper()
	return x.sh("ip route | awk '/default/ { print $3 }'")
}
