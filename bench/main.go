// Command bench times sbx beside its peers, as whole processes, taking turns so
// that both meet the same machine.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"text/tabwriter"
)

func main() {
	sbx := flag.String("sbx", "bin/sbx", "the sbx to measure")
	ping := flag.String("ping", "bin/ping", "the build of ./bench/ping")
	runs := flag.Int("runs", 0, "timed runs of each command (default: each row's own number)")
	only := flag.String("run", "", "a pattern for the rows to run")
	flag.Parse()
	log.SetFlags(0)
	chosen, err := regexp.Compile(*only)
	if err != nil {
		log.Fatalf("-run: %v", err)
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "WORK\tSBX\tPEER\t\tRUNS\tRATIO\tTARGET\t")
	var matched, failed bool
	for _, r := range rows(absolute(*ping)) {
		if !chosen.MatchString(r.work) {
			continue
		}
		matched, r.runs = true, cmp.Or(max(*runs, 0), r.runs)
		line, err := r.report(absolute(*sbx))
		if err != nil {
			failed = true
			log.Printf("%s: %v", r.work, err)
		}
		fmt.Fprintln(table, line)
	}
	if !matched {
		log.Fatalf("no row matches %q; try exec, plan, copy, setup, localproc or Docker", *only)
	}
	if err := table.Flush(); err != nil {
		log.Fatal(err)
	}
	if failed {
		os.Exit(1)
	}
}

// report measures a row, and returns its line of the table.
func (r row) report(sbx string) (string, error) {
	unmeasured := fmt.Sprintf("%s\t-\t%s\t-\t-\t-\t-\t", r.work, r.peer)
	if r.missing != nil {
		if reason := r.missing(); reason != "" {
			return unmeasured + "skipped: " + reason, nil
		}
	}
	log.Printf("measuring %s", r.work)
	ours, theirs, err := measure(sbx, r)
	if err != nil {
		return unmeasured + "FAILED", err
	}
	ratio, verdict := ours.Seconds()/theirs.Seconds(), "met"
	target := fmt.Sprint(r.target)
	switch {
	case r.target == 0:
		target, verdict = "-", ""
	case ratio > r.target:
		verdict = "MISSED"
	}
	return fmt.Sprintf("%s\t%.1f ms\t%s\t%.1f ms\t%d\t%.3f\t%s\t%s",
		r.work, ours.Seconds()*1000, r.peer, theirs.Seconds()*1000, r.runs, ratio, target, verdict), nil
}

func absolute(path string) string {
	path, err := filepath.Abs(path)
	if err != nil {
		log.Fatal(err)
	}
	return path
}
