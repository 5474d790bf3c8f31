package localproc

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/plugins/localproc/internal/apparmor"
	"github.com/sbx-provisioner/sbx/plugins/localproc/internal/cgroup"
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
)

// Where systemd manages cgroup v2, only systemd may delegate a subtree. A sandbox with limits is
// then started by a process that systemd-run has put in a new scope. The scope ends with the
// sandbox's last process.

const scopeArg = "__localproc-scope"

// scopeConfig is what the process in the scope needs to start a sandbox.
type scopeConfig struct {
	Root, StateHome, ID string
	Caches              cacheStore
	Spec                boxSpec
}

func needsSystemd(own cgroup.Own, controller cgroup.Controller) bool {
	return own.OnlyUnified(controller) && !isMissing("/run/systemd/system")
}

func probeSystemd(own cgroup.Own, controller cgroup.Controller) sdk.Support {
	manager := own.Unified().Top
	if !isRoot() {
		manager += fmt.Sprintf("/user.slice/user-%d.slice/user@%[1]d.service", os.Geteuid())
	}
	_, err := exec.LookPath("systemd-run")
	switch {
	case err != nil:
		return sdk.Unsupported("systemd manages this host's cgroups, and systemd-run is not on PATH", "add its folder to PATH")
	case isMissing(manager), !isRoot() && os.Getenv("XDG_RUNTIME_DIR") == "":
		return sdk.Unsupported("you have no systemd session to delegate a cgroup",
			fmt.Sprintf("run `sudo loginctl enable-linger %d` and set XDG_RUNTIME_DIR=/run/user/%[1]d", os.Geteuid()))
	case cgroup.Group{Dir: manager}.Has(controller):
		return sdk.Supported("cgroup v2's " + string(controller) + " controller, in a scope that systemd delegates")
	case isRoot():
		return sdk.Unsupported("this host's cgroups lack the "+string(controller)+" controller", "remove the limit")
	default:
		return sdk.Unsupported("systemd does not delegate the "+string(controller)+" controller to you",
			"run `sudo systemctl edit user@.service`, add `Delegate=cpu memory pids` under [Service], and log in again")
	}
}

func needsScope(spec boxSpec) bool {
	return slices.ContainsFunc(spec.limits(), func(which sdk.Capability) bool {
		return needsSystemd(cgroup.FindOwn(), controllers[which])
	})
}

func inScope(description string, command ...string) []string {
	argv := []string{"systemd-run", "--scope", "--quiet", "--collect", "--property=Delegate=yes", "--description=" + description}
	if !isRoot() {
		argv = append(argv, "--user")
	}
	return slices.Concat(argv, []string{"--"}, command)
}

func tryScope(ctx context.Context) error {
	argv := inScope("sbx probe", "/bin/sh", "-c", ":")
	return apparmor.Outside(func() error {
		if output, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput(); err != nil {
			return sdk.Errorf(sdk.CodeUnsupported, "systemd gave sbx no cgroup for the limits (%w: %s); %s", err, strings.TrimSpace(string(output)), limitsFix)
		}
		return nil
	})
}

func (b *backend) startInScope(ctx context.Context, x box, folderLock hostfs.Hold, spec boxSpec) error {
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	starter := stage{}
	defer starter.close()
	starter.Args, starter.SysProcAttr = inScope("sbx sandbox "+x.id, executable, scopeArg), &syscall.SysProcAttr{}
	if starter.Path, err = exec.LookPath(starter.Args[0]); err == nil {
		err = starter.setInput(scopeConfig{Root: b.root, StateHome: b.stateHome, ID: x.id, Caches: b.caches, Spec: spec})
	}
	if err == nil {
		err = apparmor.Outside(func() error { return starter.launch(ctx, folderLock.Dir) })
	}
	if err != nil {
		return fmt.Errorf("in the sandbox's systemd scope: %w", err)
	}
	return nil
}

// startFromScope runs in the scope, and inherits the plugin's lock on the sandbox.
func startFromScope() error {
	const inheritedLockFD = readyFD + 1
	unix.CloseOnExec(readyFD)
	unix.CloseOnExec(inheritedLockFD)
	var config scopeConfig
	if err := json.NewDecoder(os.Stdin).Decode(&config); err != nil {
		return err
	}
	var needed []cgroup.Controller
	for _, which := range config.Spec.limits() {
		needed = append(needed, controllers[which])
	}
	if err := cgroup.FindOwn().Unified().Delegate("guest", needed); err != nil {
		return err
	}
	b := &backend{root: config.Root, stateHome: config.StateHome, caches: config.Caches}
	return b.startHere(context.Background(), b.box(config.ID), hostfs.Hold{Dir: os.NewFile(inheritedLockFD, "lock")}, config.Spec)
}
