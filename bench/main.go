// Command bench times sbx and its peers as whole processes. It alternates between them, so that
// both see the same load.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
)

// A row is some work to measure.
type row struct {
	name  string
	runs  int
	needs []need

	measure func(p *project, runs int) ([]figure, error)
}

func main() {
	if len(os.Args) == 6 && os.Args[1] == clientArg {
		if err := runClient(os.Args[2:]); err != nil {
			log.Fatal(err)
		}
		return
	}
	bin := flag.String("bin", "bin", "the folder with sbx and with sbx-plugin-idle, the build of ./bench/idle")
	runs := flag.Int("runs", 0, "timed runs of each command (default: each row's own number)")
	only := flag.String("run", "", "a pattern for the rows to run")
	flag.Parse()
	log.SetFlags(0)
	programs, pathErr := filepath.Abs(*bin)
	chosen, patternErr := regexp.Compile(*only)
	if err := errors.Join(pathErr, patternErr); err != nil {
		log.Fatal(err)
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "ROW\tWORK\tRUNS\tSBX\tPEER\t\tRATIO\tTARGET\t")
	var names []string
	var matched, failed bool
	for _, r := range slices.Concat(commandRows(), fleetRows(), transferRows(), networkRows(), workspaceRows(), realProjectRows(), largeProjectRows(), idleRows()) {
		if names = append(names, r.name); !chosen.MatchString(r.name) {
			continue
		}
		matched, r.runs = true, cmp.Or(max(*runs, 0), r.runs)
		if reason := firstUnmet(r.needs); reason != "" {
			fmt.Fprintf(table, "%s\t-\t-\t-\t-\t-\t-\t-\tskipped: %s\n", r.name, reason)
			continue
		}
		log.Printf("measuring %s", r.name)
		figures, err := r.run(programs)
		if err != nil {
			failed = true
			log.Printf("%s: %v", r.name, err)
			fmt.Fprintf(table, "%s\t-\t-\t-\t-\t-\t-\t-\tFAILED\n", r.name)
			continue
		}
		for _, f := range figures {
			fmt.Fprintf(table, "%s\t%s\t%d\t%s\n", r.name, f.work, r.runs, f.cells())
		}
	}
	if !matched {
		log.Fatalf("no row matches %q; the rows are %s", *only, strings.Join(names, ", "))
	}
	if err := table.Flush(); err != nil {
		log.Fatal(err)
	}
	if failed {
		os.Exit(1)
	}
}

func (r row) run(bin string) (figures []figure, err error) {
	p, err := newProject(bin)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, p.remove()) }()
	return r.measure(p, r.runs)
}
