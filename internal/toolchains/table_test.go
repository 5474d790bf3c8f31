package toolchains

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A probe is one thing that one program tries. Several programs may have one of the same name.
type probe struct{ program, name string }

func (p probe) String() string { return p.program + "/" + p.name }

// results has what each probe printed.
type results map[probe]string

func failed(result string) bool { return strings.HasPrefix(result, "failed: ") }

// A table has the manual's cells, by column and by the probe's name, as NAME or PROGRAM/NAME.
type table map[string]map[string]string

var quoted = regexp.MustCompile("`([^`]+)`")

// parseTable reads a page's only table, whose last column names the probes of each row.
func parseTable(page string) table {
	var header []string
	cells := table{}
	for line := range strings.Lines(page) {
		if !strings.HasPrefix(line, "| ") {
			continue
		}
		row := strings.Split(strings.TrimSpace(line), "|")
		row = row[1 : len(row)-1]
		if header == nil {
			header = row
			continue
		}
		for i, column := range header {
			if column = strings.TrimSpace(column); cells[column] == nil {
				cells[column] = map[string]string{}
			}
			for _, name := range quoted.FindAllStringSubmatch(row[len(row)-1], -1) {
				cells[column][name[1]] = strings.TrimSpace(row[i])
			}
		}
	}
	return cells
}

// describes reports whether a cell is true. An empty one promises the host's result, "Fails" a
// failure, and a leading `VALUE` that value. Any other promises another result, but no failure.
func describes(cell, host, inside string) bool {
	switch {
	case cell == "":
		return inside == host
	case strings.HasPrefix(cell, "Fails"):
		return failed(inside)
	case strings.HasPrefix(cell, "`"):
		return inside != host && strings.HasPrefix(cell, "`"+inside+"`")
	default:
		return inside != host && !failed(inside)
	}
}

// compare returns each way in which a column is untrue.
func (t table) compare(column string, host, inside results) (problems []string) {
	unused := maps.Clone(t[column])
	for p, want := range host {
		name := p.String()
		if _, listed := t[column][name]; !listed {
			name = p.name
		}
		delete(unused, name)
		if got, ran := inside[p]; !ran {
			problems = append(problems, fmt.Sprintf("%s did not run", p))
		} else if cell := t[column][name]; !describes(cell, want, got) {
			problems = append(problems, fmt.Sprintf("%s gives %q on the host and %q inside, but the manual says %q", p, want, got, cell))
		}
	}
	for name := range unused {
		problems = append(problems, fmt.Sprintf("the manual lists %s, which no program has", name))
	}
	slices.Sort(problems)
	return problems
}

func TestTableIsComparedInBothDirections(t *testing.T) {
	const failure = "failed: no"
	for _, c := range []struct {
		cell, listed, inside string
		problems             int
	}{
		{"", "tcp", "ok", 0},
		{"", "tcp", failure, 1},
		{"", "udp", "ok", 1},
		{"Fails", "tcp", failure, 0},
		{"Fails", "go/tcp", failure, 0},
		{"Fails", "node/tcp", failure, 2},
		{"Fails", "tcp", "ok", 1},
		{"Fails", "tcp", "other", 1},
		{"Its own", "tcp", "other", 0},
		{"Its own", "tcp", "ok", 1},
		{"Its own", "tcp", failure, 1},
		{"`other`", "tcp", "other", 0},
		{"`other`", "tcp", "third", 1},
	} {
		page := "| What | Box | Probes |\n|---|---|---|\n| Sockets | " + c.cell + " | `" + c.listed + "` |\n"
		p := probe{"go", "tcp"}
		if got := parseTable(page).compare("Box", results{p: "ok"}, results{p: c.inside}); len(got) != c.problems {
			t.Errorf("%+v: %q", c, got)
		}
	}
}
