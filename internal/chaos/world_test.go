//go:build linux

package chaos

import (
	"bytes"
	"flag"
	"fmt"
	"io/fs"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/volume"
	"github.com/docker/docker/client"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

var sbx string

func TestMain(m *testing.M) {
	if flag.Parse(); testing.Short() {
		return // every test here runs the real program
	}
	dir, err := os.MkdirTemp("", "sbx-chaos")
	if err == nil {
		sbx = filepath.Join(dir, "sbx")
		build := exec.Command("go", "build", "-o", sbx, "../../cmd/sbx")
		build.Stderr = os.Stderr
		err = build.Run()
	}
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, "building sbx:", err)
	}
	_ = os.RemoveAll(dir) // it is in the temporary folder
	os.Exit(code)
}

// world is one project with a home, a temporary folder and perhaps an engine,
// none of which anything else uses.
type world struct {
	t                   *testing.T
	project, home, temp string
	env                 []string
	declared            int
	served              bool
	doing               string

	server *httptest.Server // of the credential
	keys   chan string

	daemon *rig.Daemon
	engine *client.Client
	images int
}

func newWorld(t *testing.T, disk string) *world {
	// Short, so that sockets fit in it.
	temp, err := os.MkdirTemp("", "c")
	w := &world{t: t, project: t.TempDir(), home: filepath.Join(temp, "home"), temp: filepath.Join(temp, "tmp"), declared: 2}
	w.check(err)
	w.check(os.Symlink(disk, w.home))
	w.check(os.Mkdir(w.temp, 0o700))
	w.check(os.WriteFile(filepath.Join(w.project, "sbx.hcl"), []byte(configuration), 0o600))
	w.env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + w.temp, "TMPDIR=" + w.temp, "SBX_HOME=" + w.home, "SBX_VAR_backend=localproc"}
	w.home = disk
	t.Cleanup(func() {
		if t.Failed() {
			_ = w.command("destroy", "--auto-approve").Run() // the test has said what is wrong
		}
		w.check(os.RemoveAll(temp))
	})
	return w
}

func (w *world) useDocker() {
	w.daemon = rig.OwnDocker(w.t)
	host := w.daemon.Host
	// One container is enough to go through every step, and twice as quick.
	w.declared = 1
	w.env = append(w.env, "DOCKER_HOST="+host, "SBX_VAR_backend=docker", "SBX_VAR_image="+rig.Busybox, "SBX_VAR_base=0")
	var err error
	w.engine, err = client.NewClientWithOpts(client.WithHost(host), client.WithAPIVersionNegotiation())
	w.check(err)
	w.t.Cleanup(func() { w.check(w.engine.Close()) })
	images, err := w.engine.ImageList(w.t.Context(), image.ListOptions{All: true})
	w.check(err)
	w.images = len(images)
}

// useServices adds a service and a port. On Docker the service is a container.
func (w *world) useServices() {
	if _, err := exec.LookPath("busybox"); err != nil {
		rig.Skip(w.t, "busybox", "it is not installed")
	}
	w.env, w.served = append(w.env, "SBX_VAR_served=[1]"), true
	if w.engine != nil {
		w.declared++
	}
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatalf("%s: %v", w.doing, err)
	}
}

func (w *world) command(args ...string) *exec.Cmd {
	cmd := exec.Command(sbx, args...)
	cmd.Dir, cmd.Env = w.project, w.env
	return cmd
}

func (w *world) must(args ...string) string {
	w.t.Helper()
	cmd := w.command(args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		w.t.Fatalf("%s: sbx %s: %v\n%s%s", w.doing, strings.Join(args, " "), err, stdout, &stderr)
	}
	return string(stdout)
}

// sandboxes asks the backend itself, not sbx.
func (w *world) sandboxes() []string {
	var found []string
	if w.engine == nil {
		entries, _ := os.ReadDir(filepath.Join(w.home, "localproc")) // none before the first
		for _, entry := range entries {
			if !strings.ContainsAny(entry.Name(), "._") {
				found = append(found, entry.Name())
			}
		}
		return found
	}
	containers, err := w.engine.ContainerList(w.t.Context(), container.ListOptions{All: true})
	w.check(err)
	for _, c := range containers {
		found = append(found, c.Names[0]+" "+c.State)
	}
	return found
}

func (w *world) expectSandboxes(count int) {
	w.t.Helper()
	if found := w.sandboxes(); len(found) != count {
		w.t.Fatalf("%s: the backend has %q, want %d sandboxes", w.doing, found, count)
	}
	// The positive control of expectNothingLeft.
	if len(w.leftovers()) <= count {
		w.t.Fatalf("%s: live sandboxes do not show up as leftovers", w.doing)
	}
}

// expectNothingLeft allows time only for a killed sbx's plugin to notice.
func (w *world) expectNothingLeft() {
	w.t.Helper()
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		left := w.leftovers()
		if len(left) == 0 {
			return
		}
		if time.Now().After(deadline) {
			w.t.Fatalf("%s: left over:\n%s", w.doing, strings.Join(left, "\n"))
		}
	}
}

func (w *world) leftovers() []string {
	left := w.sandboxes()
	for _, root := range []string{w.home, w.temp} {
		w.check(filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			// The home keeps its database with its key and cached digests, saved work, and an empty folder for each purpose.
			kept := path == root || root == w.home && filepath.Dir(path) == root && (entry.IsDir() || strings.HasPrefix(entry.Name(), "state.db"))
			kept = kept || path == filepath.Join(w.home, "localproc", "_snapshots")
			kept = kept || filepath.Dir(path) == filepath.Join(w.home, "saved") && filepath.Ext(path) == ".zip"
			kept = kept || path == filepath.Join(w.home, "digest.key") || filepath.Dir(path) == filepath.Join(w.home, "digests")
			if err == nil && !kept {
				left = append(left, path)
				if entry.IsDir() {
					return filepath.SkipDir
				}
			}
			return nil
		}))
	}
	processes, err := filepath.Glob("/proc/[0-9]*")
	w.check(err)
	for _, process := range processes {
		line, _ := os.ReadFile(process + "/cmdline") // it may have exited
		if !bytes.Contains(line, []byte("\x00__")) { // all of sbx's parts have such an argument
			continue
		}
		environment, _ := os.ReadFile(process + "/environ")
		mounts, _ := os.ReadFile(process + "/mountinfo")
		if bytes.Contains(environment, []byte(w.temp)) || bytes.Contains(mounts, []byte(w.home+"/")) {
			left = append(left, fmt.Sprintf("%s %q", process, line))
		}
	}
	if w.engine != nil {
		volumes, err := w.engine.VolumeList(w.t.Context(), volume.ListOptions{})
		w.check(err)
		for _, v := range volumes.Volumes {
			if !strings.HasPrefix(v.Name, "sbx-guest-") {
				left = append(left, "volume "+v.Name)
			}
		}
		images, err := w.engine.ImageList(w.t.Context(), image.ListOptions{All: true})
		if w.check(err); len(images) != w.images {
			left = append(left, fmt.Sprintf("%d images", len(images)-w.images))
		}
	}
	return left
}
