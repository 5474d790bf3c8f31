package toolchains

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

// A toolchain builds and runs the program in its folder of testdata.
type toolchain struct{ folder, programs, line string }

// Each sandbox gets a copy of the cache, since compiling the standard library would be most of the test.
const goCommand = "GOCACHE=$PWD/cache CGO_ENABLED=0 GOTOOLCHAIN=local go"

var toolchains = []toolchain{
	{"go", "go", goCommand + " run ."},
	{"node", "node npm", "node probes.js"},
	{"python", "python3", "python3 probes.py"},
	{"java", "javac java jcmd", "javac Probes.java && java Probes"},
	{"rust", "rustc cc", "rustc --edition 2021 probes.rs && ./probes"},
	{"c", "make cc", "make --silent --jobs 2"},
	{"git", "git", "bash probes.bash"},
	{"ssh", "ssh sshd", "bash probes.bash"},
	{"shell", "ps script", "bash probes.bash"},
}

// A mode is a column of the manual's table, and a way to get such a sandbox.
type mode struct {
	name, column string
	start        func(t *testing.T, m machine, name string) session
}

var modes = []mode{
	{"namespaces", "Namespaces", func(t *testing.T, m machine, name string) session {
		return m.sandbox(t, m.onHost(userID), name, readingGo(m), "a network namespace")
	}},
	{"landlock", "Landlock", func(t *testing.T, m machine, name string) session {
		return m.sandbox(t, m.inContainer(t).with("env", "SBX_LOCALPROC_LANDLOCK_ABI=4"), name, readingGo(m), "Landlock")
	}},
	{"docker", "Docker", func(t *testing.T, m machine, name string) session {
		return m.sandbox(t, m.onHost(engineGroup).with("env", "DOCKER_HOST="+rig.Docker(t)), name, inDocker(m), `"docker"`)
	}},
}

const engineGroup = "0"

func inDocker(m machine) string {
	var mounts strings.Builder
	for _, dir := range m.toolFolders() {
		fmt.Fprintf(&mounts, "{ source = %q, target = %[1]q },", dir)
	}
	return fmt.Sprintf("backend = \"docker\"\npath = [%q]\nconfig \"docker\" {\nimage = %q\nuser = %q\nmounts = [%s]\n}", m.goRoot+"/bin", rig.System, userID, &mounts)
}

func readingGo(m machine) string {
	return fmt.Sprintf(`config "localproc" { read_paths = [%q] }`, m.goRoot)
}

// newUsersMachine has the toolchains and sbx.
func newUsersMachine(t *testing.T) machine {
	if testing.Short() {
		t.Skip("builds programs and starts sandboxes")
	}
	rig.Docker(t, rig.System)
	m := newMachine(t)
	requireTools(t, m)
	output(t, "go", "build", "-o", m.sbx(), "../../cmd/sbx")
	return m
}

func TestToolchainsDifferOnlyAsTheManualSays(t *testing.T) {
	m := newUsersMachine(t)
	page, err := os.ReadFile("../../docs/differences.md")
	check(t, err)
	listed := parseTable(string(page))

	output(t, m.onHost(userID).with("env", "-C", m.home()+"/original/go", "sh", "-c", goCommand+" build -o /dev/null")...)
	temp := m.home() + "/temp"
	host := observe(t, m.project(t, m.onHost(userID), "host").with("TMPDIR="+temp, "sh", "-ec", `mkdir -p $TMPDIR; exec "$@"`, "sh"))
	for p, result := range host {
		if failed(result) {
			t.Fatalf("on the host, %s: %s", p, result)
		}
	}
	for _, mode := range modes {
		t.Run(mode.name, func(t *testing.T) {
			t.Parallel()
			for _, problem := range listed.compare(mode.column, host, observe(t, mode.start(t, m, mode.name))) {
				t.Error(problem)
			}
		})
	}
}

// requireTools looks as the user does, who cannot run what is installed in root's home.
func requireTools(t *testing.T, m machine) {
	for _, program := range []string{"docker", "ip"} {
		if _, err := exec.LookPath(program); err != nil {
			rig.Skip(t, "toolchains", program+" is not installed")
		}
	}
	listener, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		rig.Skip(t, "toolchains", "needs IPv6 on loopback")
	}
	check(t, listener.Close())
	find := m.onHost(userID).with("sh", "-c", `for name; do command -v $name >/dev/null || echo $name; done`, "sh")
	for _, c := range toolchains {
		find = find.with(strings.Fields(c.programs)...)
	}
	if missing := strings.Fields(output(t, find...)); len(missing) > 0 {
		rig.Skip(t, "toolchains", "an ordinary user cannot run "+strings.Join(missing, ", "))
	}
}

func observe(t *testing.T, s session) results {
	seen := results{}
	for _, c := range toolchains {
		printed := output(t, s.with("sh", "-ec", "cd "+c.folder+"; "+c.line)...)
		t.Logf("%s:\n%s", c.folder, printed)
		for line := range strings.SplitSeq(strings.TrimSpace(printed), "\n") {
			name, result, found := strings.Cut(line, ": ")
			if !found {
				t.Fatalf("%s printed %q, which is no probe's result", c.folder, line)
			}
			seen[probe{c.folder, name}] = result
		}
	}
	return seen
}
