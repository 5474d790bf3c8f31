package rig

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sbx-provisioner/sbx/internal/compat"
)

// An isolated rig is three processes of one program. The first stays outside to download and to
// clean up. The second is PID 1 of the new namespaces, so its exit ends every process and mount.
// The third runs the services and the command.
const (
	stageVariable  = "SBX_RIG_STAGE"
	stageInit      = "init"
	stageSupervise = "supervise"
)

// Main is the rig command. It returns the exit code.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	run := launch
	switch os.Getenv(stageVariable) {
	case stageInit:
		run = runInit
	case stageSupervise:
		run = supervise
	}
	code, err := run(ctx, args)
	if err != nil {
		fmt.Fprintln(os.Stderr, "rig:", err)
		return max(code, 1)
	}
	return code
}

func launch(ctx context.Context, args []string) (code int, err error) {
	flags := flag.NewFlagSet("rig", flag.ExitOnError)
	only := flags.String("only", strings.Join(serviceNames(), ","), "the `services` to start")
	prepare := flags.Bool("prepare", false, "build the cached Debian image and exit")
	flags.Usage = func() {
		fmt.Fprintln(flags.Output(), "Usage: rig [-only SERVICES] -- COMMAND [ARG...]\n       rig -prepare")
		flags.PrintDefaults()
	}
	if err := flags.Parse(args); err != nil {
		return 2, err
	}
	if *prepare {
		_, err := debianTarball(ctx)
		return 0, err
	}
	if flags.NArg() == 0 {
		flags.Usage()
		return 2, nil
	}
	wanted := strings.FieldsFunc(*only, func(r rune) bool { return r == ',' })
	for _, name := range wanted {
		if !slices.Contains(serviceNames(), name) {
			return 2, fmt.Errorf("there is no service %q: choose from %s", name, strings.Join(serviceNames(), ", "))
		}
	}

	folder, err := newFolder()
	if err != nil {
		return 1, fmt.Errorf("making the rig's folder: %w", err)
	}
	defer func() { err = errors.Join(err, folder.remove()) }()
	m := manifest{Dir: folder.path, Missing: map[string]string{}}

	obstacle := canIsolate()
	for _, name := range serviceNames() {
		if !slices.Contains(wanted, name) {
			m.Missing[name] = "left out by -only"
		} else if obstacle != nil {
			if err := m.skipService(name, obstacle); err != nil {
				return 1, err
			}
		}
	}
	if obstacle != nil {
		code, err = m.run(ctx, flags.Args())
	} else {
		m.download(ctx)
		code, err = runIsolated(ctx, m, flags.Args())
	}
	if err != nil {
		return code, err
	}
	skipped, err := m.reportSkips(os.Stderr)
	if skipped && strict() {
		return code, fmt.Errorf("%s=1 allows no skip", strictVariable)
	}
	return code, err
}

// download fetches what is needed before the network is isolated.
func (m *manifest) download(ctx context.Context) {
	// Not even a test that skips can be compiled without its module's dependencies.
	modules := []string{".", kubernetesModule}
	for _, commit := range compat.Releases {
		if source, err := compat.Source(ctx, ".", commit); err == nil { // the tests that need it report the error
			modules = append(modules, source)
		}
	}
	for _, module := range modules {
		if _, err := os.Stat(filepath.Join(module, "go.mod")); err != nil {
			continue
		}
		if output, err := exec.CommandContext(ctx, "go", "-C", module, "mod", "download").CombinedOutput(); err != nil {
			fmt.Fprintf(os.Stderr, "rig: go mod download: %v\n%s", err, output)
		}
	}
	if m.Missing[dockerName] == "" || m.Missing[podmanName] == "" || m.Missing[kubernetesName] == "" {
		var err error
		if m.DebianTar, err = debianTarball(ctx); err != nil {
			m.Missing[Debian] = err.Error()
		}
		for image, recipe := range serverImages() {
			if _, err := recipe(); err != nil {
				m.Missing[image] = err.Error()
			}
		}
	}
}

func (m manifest) variable() string {
	encoded, _ := json.Marshal(m) // Strings always encode.
	return manifestVariable + "=" + string(encoded)
}

// exitCode turns the way a process ended into the code that a shell would give.
func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
