// Command bench times sbx beside its peers, as whole processes, taking turns so
// that both meet the same machine.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"text/tabwriter"
	"time"
)

// A row is one comparison.
type row struct {
	work, peer string
	target     float64 // the most that sbx may take, as a multiple of the peer
	config     string

	// commands returns the two to compare, once config is applied.
	commands func(p *project) (ours, theirs []string, err error)

	// missing says why the row cannot run here, if it cannot.
	missing func() string
}

func main() {
	sbx := flag.String("sbx", "bin/sbx", "the sbx to measure")
	ping := flag.String("ping", "bin/ping", "the build of ./bench/ping")
	runs := flag.Int("runs", 200, "timed runs of each command")
	only := flag.String("run", "", "a pattern for the rows to run")
	flag.Parse()
	log.SetFlags(0)

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "WORK\tSBX\tPEER\t\tRATIO\tTARGET\t")
	for _, r := range rows(absolute(*ping)) {
		if !regexp.MustCompile(*only).MatchString(r.work) {
			continue
		}
		if r.missing != nil && r.missing() != "" {
			fmt.Fprintf(table, "%s\t-\t%s\t-\t-\t%g\tskipped: %s\n", r.work, r.peer, r.target, r.missing())
			continue
		}
		ours, theirs, err := measure(absolute(*sbx), r, *runs)
		if err != nil {
			log.Fatalf("%s: %v", r.work, err)
		}
		ratio, verdict := ours.Seconds()/theirs.Seconds(), "met"
		if ratio > r.target {
			verdict = "MISSED"
		}
		fmt.Fprintf(table, "%s\t%.1f ms\t%s\t%.1f ms\t%.2f\t%g\t%s\n", r.work, ours.Seconds()*1000, r.peer, theirs.Seconds()*1000, ratio, r.target, verdict)
	}
	if err := table.Flush(); err != nil {
		log.Fatal(err)
	}
}

func absolute(path string) string {
	path, err := filepath.Abs(path)
	if err != nil {
		log.Fatal(err)
	}
	return path
}

// project is a folder with a configuration and a state of its own.
type project struct {
	sbx, dir string
}

func (p *project) command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = p.dir, append(os.Environ(), "SBX_HOME="+filepath.Join(p.dir, "home"))
	return cmd
}

func (p *project) output(args ...string) ([]byte, error) {
	out, err := p.command(append([]string{p.sbx}, args...)...).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("sbx %s: %w\n%s", args[0], err, failed.Stderr)
	}
	return out, err
}

// measure returns the median time of each of a row's commands.
func measure(sbx string, r row, runs int) (ours, theirs time.Duration, err error) {
	p := &project{sbx: sbx}
	if p.dir, err = os.MkdirTemp("", "sbx-bench"); err != nil {
		return 0, 0, err
	}
	defer func() {
		_, destroyErr := p.output("destroy", "--auto-approve")
		err = errors.Join(err, destroyErr, os.RemoveAll(p.dir))
	}()
	if err := os.WriteFile(filepath.Join(p.dir, "sbx.hcl"), []byte(r.config), 0o600); err != nil {
		return 0, 0, err
	}
	if _, err := p.output("apply", "--auto-approve"); err != nil {
		return 0, 0, err
	}
	var argvs [2][]string
	if argvs[0], argvs[1], err = r.commands(p); err != nil {
		return 0, 0, err
	}

	const warmups = 5
	var times [2][]time.Duration
	for run := range warmups + runs {
		for side, argv := range argvs {
			began := time.Now()
			if err := p.command(argv...).Run(); err != nil {
				return 0, 0, fmt.Errorf("%q: %w", argv, err)
			}
			if run >= warmups {
				times[side] = append(times[side], time.Since(began))
			}
		}
	}
	return median(times[0]), median(times[1]), nil
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}
