package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// idleDelay is how long a sandbox is left alone before it counts as idle.
const idleDelay = 5 * time.Second

// idleRows measure sandboxes that do nothing. A run lasts one second.
func idleRows() []row {
	return []row{
		{"rest/localproc", 10, localproc.and(asRoot), measureIdle(localproc, "", 8)},
		{"rest/docker", 10, docker.and(onLinux), measureIdle(docker, "", 8)},
		{"rest/gateway", 10, localproc.and(asRoot), measureIdle(localproc, "policy = policy.listed", 0)},
	}
}

// measureIdle has two sandboxes, since the pages of a program that only one process
// runs would count as private.
func measureIdle(b backend, body string, megabytes float64) func(*project, int) ([]figure, error) {
	const count = 2
	const policy = `policy "listed" {
		network {
			mode  = "allowlist"
			allow = ["example.com:443"]
		}
	}
	`
	return func(p *project, seconds int) ([]figure, error) {
		if err := p.apply(policy + b.sandbox("box", fmt.Sprintf("count = %d\n%s", count, body))); err != nil {
			return nil, err
		}
		marks := []string{p.dir}
		for i := range count {
			name := fmt.Sprint("box.", i)
			shown, err := p.show(name)
			if err != nil {
				return nil, err
			}
			marks = append(marks, shown.ID)
			// One that has done some work must give its memory back.
			if _, err := p.step(p.sbx, "exec", name, "--", "dd", "if=/dev/zero", "bs=1M", "count=100").take(); err != nil {
				return nil, err
			}
		}
		ours := processesWith(marks)
		if len(ours) < count {
			return nil, fmt.Errorf("found %d processes for %d sandboxes", len(ours), count)
		}

		sum := func(pattern string, fields ...string) (sum int64, err error) {
			for _, pid := range ours {
				one, failure := pid.total(pattern, fields...)
				sum, err = sum+one, errors.Join(err, failure)
			}
			return sum, err
		}
		switches := func() (int64, error) {
			return sum("task/*/status", "voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
		}
		time.Sleep(idleDelay)
		before, beforeErr := switches()
		time.Sleep(time.Duration(seconds) * time.Second)
		after, afterErr := switches()
		kibibytes, err := sum("smaps_rollup", "Private_Clean", "Private_Dirty")
		return []figure{
			memoryUnder("private memory", kibibytes*1024/count, megabytes),
			{work: "wake-ups", unit: "a second", ours: float64(after-before) / count / float64(seconds), target: 1},
		}, errors.Join(beforeErr, afterErr, err)
	}
}

// A process is its folder's name in /proc.
type process string

// processesWith finds guests and gateways, whatever namespaces they are in, by a
// sandbox's id or its home in their environment.
func processesWith(marks []string) (found []process) {
	paths, _ := filepath.Glob("/proc/[0-9]*/environ") // the pattern is well formed
	for _, path := range paths {
		environ, _ := os.ReadFile(path) // somebody else's
		if slices.ContainsFunc(marks, func(mark string) bool { return strings.Contains(string(environ), mark) }) {
			found = append(found, process(filepath.Base(filepath.Dir(path))))
		}
	}
	return found
}

// total adds up some fields of the process's files that match a pattern.
func (pid process) total(pattern string, fields ...string) (total int64, err error) {
	paths, _ := filepath.Glob(filepath.Join("/proc", string(pid), pattern)) // none is the error below
	found := false
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return 0, err
		}
		for line := range strings.Lines(string(text)) {
			if name, value, _ := strings.Cut(line, ":"); slices.Contains(fields, name) {
				number, err := strconv.ParseInt(strings.Fields(value)[0], 10, 64)
				if err != nil {
					return 0, fmt.Errorf("reading %s: %w", path, err)
				}
				total, found = total+number, true
			}
		}
	}
	if !found {
		return 0, fmt.Errorf("process %s has no %s in %s", pid, fields[0], pattern)
	}
	return total, nil
}
