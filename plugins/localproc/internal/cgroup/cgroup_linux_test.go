package cgroup

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"

	"github.com/sbx-provisioner/sbx/sdk"
)

func TestOwnCgroupsAreFound(t *testing.T) {
	const table = `37 36 0:33 /docker/abc /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct
38 36 0:34 /other /sys/fs/cgroup/pids rw - cgroup cgroup rw,pids
39 36 0:35 /my\040jobs /my\040cgroups rw - cgroup cgroup rw,memory
46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw,nsdelegate
`
	mounts, err := mountinfo.GetMountsFromReader(strings.NewReader(table), nil)
	if err != nil {
		t.Fatal(err)
	}
	cpu := Group{Dir: "/sys/fs/cgroup/cpu,cpuacct/job", Top: "/sys/fs/cgroup/cpu,cpuacct"}
	want := Own{
		CPU: cpu, "cpuacct": cpu,
		Memory: {Dir: "/my cgroups/job", Top: "/my cgroups"},
		"":     {Dir: "/sys/fs/cgroup/unified/a:b", Top: "/sys/fs/cgroup/unified", Unified: true},
	}
	if got := locate("3:memory:/my jobs/job\n2:cpu,cpuacct:/docker/abc/job\n1:pids:/docker/abc\n0::/a:b\n", mounts); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// The folder stands in for a delegated v2 subtree, which few test hosts have.
func TestUnifiedCgroupFiles(t *testing.T) {
	top := t.TempDir()
	want := map[string]string{"cpu.max": "150000 100000", "memory.max": "1048576", "memory.swap.max": "0", "pids.max": "7"}
	files := map[string]string{"ours/cgroup.subtree_control": "cpu memory pids\n", "ours/cgroup.procs": "", "ours/leaf/cgroup.subtree_control": ""}
	for name := range want {
		files["ours/box/"+name] = ""
	}
	for name, content := range files {
		path := filepath.Join(top, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	own := Own{"": {Dir: top + "/ours/leaf", Top: top, Unified: true}}
	for _, controller := range []Controller{CPU, Memory, PIDs} {
		parent, err := own.Parent(controller)
		if err == nil {
			err = parent.Child("box").Limit(controller, sdk.Limits{CPU: 1.5, Memory: 1 << 20, PIDs: 7})
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	for name, value := range want {
		if got, _ := os.ReadFile(top + "/ours/box/" + name); string(got) != value {
			t.Errorf("%s holds %q, want %q", name, got, value)
		}
	}
	if parent, err := own.Parent("io"); err == nil {
		t.Errorf("a controller that is not delegated was found in %s", parent.Dir)
	}
}
