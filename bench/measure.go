package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// A row is one comparison.
type row struct {
	work, peer    string
	target        float64 // the most that sbx may take, as a multiple of the peer; zero for none
	warmups, runs int
	config        string

	// prepare readies the project, and returns the two commands of each round.
	// The peer's runs first.
	prepare func(p *project) (round, error)

	// flush writes out the disk cache before each command, so that none pays for
	// what the one before it wrote.
	flush bool

	// until, if set, is a line of output that stops the clock before the command ends.
	until string

	// missing says why the row cannot run here, if it cannot.
	missing func() string
}

type round func(number int) (ours, theirs []string)

func always(ours, theirs []string) round {
	return func(int) (_, _ []string) { return ours, theirs }
}

// project is a folder with a configuration and a state of its own.
type project struct {
	sbx, dir  string
	instances []string // to destroy at the end
}

func (p *project) command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = p.dir
	// The user's settings for git could speed it up or slow it down.
	cmd.Env = append(os.Environ(), "SBX_HOME="+filepath.Join(p.dir, "home"), "SBX_INSTANCE=default",
		"GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1")
	return cmd
}

func (p *project) output(argv ...string) ([]byte, error) {
	out, err := p.command(argv...).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("%q: %w\n%s", argv, err, failed.Stderr)
	}
	return out, err
}

// applying returns the command that applies an instance.
func (p *project) applying(instance string) []string {
	p.instances = append(p.instances, instance)
	return []string{p.sbx, "apply", "--auto-approve", "--instance", instance}
}

func (p *project) apply() error {
	_, err := p.output(p.applying("default")...)
	return err
}

func (p *project) remove() (err error) {
	for _, instance := range p.instances {
		_, destroyErr := p.output(p.sbx, "destroy", "--auto-approve", "--instance", instance)
		err = errors.Join(err, destroyErr)
	}
	return errors.Join(err, os.RemoveAll(p.dir))
}

// measure returns the median time of each of a row's commands.
func measure(sbx string, r row) (ours, theirs time.Duration, err error) {
	p := &project{sbx: sbx}
	if p.dir, err = os.MkdirTemp("", "sbx-bench"); err != nil {
		return 0, 0, err
	}
	defer func() { err = errors.Join(err, p.remove()) }()
	if err := os.WriteFile(filepath.Join(p.dir, "sbx.hcl"), []byte(r.config), 0o600); err != nil {
		return 0, 0, err
	}
	commands, err := r.prepare(p)
	if err != nil {
		return 0, 0, err
	}

	var times [2][]time.Duration
	for number := range r.warmups + r.runs {
		var argvs [2][]string
		argvs[1], argvs[0] = commands(number)
		for side, argv := range argvs {
			if r.flush {
				syscall.Sync() //nolint:errcheck,nolintlint // Only macOS has an error to return.
			}
			took, err := clock(p.command(argv...), r.until)
			if err != nil {
				return 0, 0, fmt.Errorf("%q: %w", argv, err)
			}
			times[side] = append(times[side], took)
		}
	}
	return median(times[1][r.warmups:]), median(times[0][r.warmups:]), nil
}

// clock runs a command, and times it to its end or to a line of its output.
func clock(cmd *exec.Cmd, until string) (took time.Duration, err error) {
	var stderr bytes.Buffer
	var stdout io.Reader
	if until != "" {
		cmd.Stderr = &stderr
		if stdout, err = cmd.StdoutPipe(); err != nil {
			return 0, err
		}
	}
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	if until == "" {
		err = cmd.Wait()
		return time.Since(began), err
	}
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if lines.Text() == until {
			took = time.Since(began)
		}
	}
	if err = cmd.Wait(); err == nil && took == 0 {
		err = fmt.Errorf("it never printed %q", until)
	}
	if err != nil {
		return 0, fmt.Errorf("%w\n%s", err, &stderr)
	}
	return took, nil
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}
