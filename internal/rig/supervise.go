package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A service is a server that tests share.
type service struct {
	name string
	// start returns once the service answers. It keeps its files in dir.
	start func(ctx context.Context, dir string) (stop func(), err error)
}

var services = []service{
	{dockerName, startDocker},
	{podmanName, startPodman},
	{registryName, startRegistry},
	{postgresName, startPostgres},
	{kubernetesName, startKubernetes},
}

func serviceNames() []string {
	var names []string
	for _, s := range services {
		names = append(names, s.name)
	}
	return names
}

func (m manifest) folder(service string) string { return filepath.Join(m.Dir, service) }

// skipService records that a requested service cannot run.
func (m manifest) skipService(service string, reason error) error {
	m.Missing[service] = reason.Error()
	return m.record(skip{What: service, Reason: reason.Error()})
}

// supervise runs the command beside every service that will start.
func supervise(ctx context.Context, command []string) (int, error) {
	var m manifest
	if err := json.Unmarshal([]byte(os.Getenv(manifestVariable)), &m); err != nil {
		return 1, fmt.Errorf("reading %s: %w", manifestVariable, err)
	}
	stops, failures := make([]func(), len(services)), make([]error, len(services))
	var group sync.WaitGroup
	for i, s := range services {
		if _, missing := m.Missing[s.name]; missing {
			continue
		}
		group.Go(func() {
			if failures[i] = os.Mkdir(m.folder(s.name), 0o711); failures[i] == nil {
				stops[i], failures[i] = s.start(ctx, m.folder(s.name))
			}
		})
	}
	group.Wait()
	defer func() {
		for _, stop := range stops {
			if stop != nil {
				group.Go(stop)
			}
		}
		group.Wait()
	}()
	if ctx.Err() != nil {
		return 1, context.Cause(ctx)
	}
	for i, failure := range failures {
		if failure != nil {
			if err := m.skipService(services[i].name, failure); err != nil {
				return 1, err
			}
		}
	}
	return m.run(ctx, command)
}

// run runs the command with the rig's engine and cluster as the only ones that it can find.
func (m manifest) run(ctx context.Context, command []string) (int, error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = append(cleanEnvironment(),
		m.variable(),
		// Set even when nothing listens there, so that no client falls back on the user's engine.
		"DOCKER_HOST="+engineIn(m.folder(dockerName)).address(),
		"DOCKER_CONFIG="+m.folder("docker-config"),
		"KUBECONFIG="+cluster(m.folder(kubernetesName)).kubeconfig(clusterUser),
	)
	cmd.SysProcAttr = endsWithParent()
	cmd.WaitDelay = 10 * time.Second
	return runAttached(cmd)
}

// runAttached runs cmd on the rig's own streams, asks it to end when its context
// does, and returns its exit code.
func runAttached(cmd *exec.Cmd) (int, error) {
	// Linux sends Pdeathsig when the forking thread exits, so keep that thread alive.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 127, err
	}
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok {
		return exitCode(status), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}

// cleanEnvironment is the environment without the user's engine settings and proxies.
func cleanEnvironment() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		if name, _, _ := strings.Cut(variable, "="); strings.HasSuffix(strings.ToUpper(name), "_PROXY") {
			return true
		}
		return slices.ContainsFunc([]string{"DOCKER_", "CONTAINER_", "CONTAINERS_", "KUBECONFIG=", "KUBERNETES_", stageVariable + "="}, func(prefix string) bool {
			return strings.HasPrefix(variable, prefix)
		})
	})
}
