//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// waitTimeout only ends a script that would otherwise hang.
const waitTimeout = time.Minute

type scriptCommand = func(ts *testscript.TestScript, negated bool, args []string)

func scriptCommands() map[string]scriptCommand {
	// positive adapts a command that "!" makes no sense for.
	positive := func(least int, run func(*testscript.TestScript, []string)) scriptCommand {
		return func(ts *testscript.TestScript, negated bool, args []string) {
			if negated || len(args) < least {
				ts.Fatalf("this command takes at least %d arguments, and no !", least)
			}
			run(ts, args)
		}
	}
	return map[string]scriptCommand{
		"exits":        positive(2, exits),
		"capture":      positive(2, capture),
		"replace":      positive(3, replace),
		"json":         positive(0, validJSON),
		"e2b":          positive(1, e2bCommand),
		"until":        positive(2, until),
		"start":        positive(2, startJob),
		"terminal":     positive(2, startInTerminal),
		"signal":       positive(2, signalJob),
		"freeze":       positive(1, freeze),
		"thaw":         positive(1, thaw),
		"await":        positive(2, awaitJob),
		"type":         positive(2, typeKeys),
		"resize":       positive(3, resizeTerminal),
		"hang-up":      positive(1, hangUp),
		"raw":          isRaw,
		"process":      hasProcess,
		"holds":        holds,
		"hand-over":    handOver,
		"at-once":      positive(2, atOnce),
		"postgres":     positive(1, postgres),
		"mongodb":      positive(1, mongodb),
		"engine":       positive(2, controlEngine),
		"cluster":      positive(1, clusterCommand),
		"restore":      positive(1, restore),
		"serve":        positive(2, serve),
		"serve-files":  positive(2, serveFiles),
		"office":       positive(0, office),
		"needs":        positive(1, needs),
		"kill-gateway": positive(0, killGateway),
	}
}

func number(ts *testscript.TestScript, text string) int {
	n, err := strconv.Atoi(text)
	ts.Check(err)
	return n
}

func waitFor(ts *testscript.TestScript, what func() string, condition func() bool) {
	for deadline := time.Now().Add(waitTimeout); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			ts.Fatalf("gave up waiting for %s", what())
		}
	}
}

func exits(ts *testscript.TestScript, args []string) {
	code, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if code != number(ts, args[0]) {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

func capture(ts *testscript.TestScript, args []string) {
	from := "stdout"
	if len(args) > 2 {
		from = args[2]
	}
	match := regexp.MustCompile("(?m)" + args[1]).FindStringSubmatch(ts.ReadFile(from))
	if len(match) < 2 {
		ts.Fatalf("no match for %#q in %s", args[1], from)
	}
	ts.Setenv(args[0], match[1])
}

func replace(ts *testscript.TestScript, args []string) {
	text := ts.ReadFile(args[0])
	if !strings.Contains(text, args[1]) {
		ts.Fatalf("%s does not hold %q", args[0], args[1])
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(strings.ReplaceAll(text, args[1], args[2])), 0o644))
}

func validJSON(ts *testscript.TestScript, _ []string) {
	for line := range strings.SplitSeq(strings.TrimSuffix(ts.ReadFile("stdout"), "\n"), "\n") {
		if !json.Valid([]byte(line)) {
			ts.Fatalf("not JSON: %q", line)
		}
	}
}

func until(ts *testscript.TestScript, args []string) {
	var content []byte
	pattern := regexp.MustCompile("(?m)" + args[0])
	waitFor(ts, func() string { return args[0] + " in " + strconv.Quote(string(content)) }, func() bool {
		content, _ = os.ReadFile(ts.MkAbs(args[1]))
		return pattern.Match(content)
	})
}

// hasProcess looks at mounts too: those of a sandbox name its folder in state.
func hasProcess(ts *testscript.TestScript, negated bool, args []string) {
	var found []string
	waitFor(ts, func() string { return "processes to come or go; now: " + strings.Join(found, ", ") }, func() bool {
		found = nil
		processes, err := filepath.Glob("/proc/[0-9]*")
		ts.Check(err)
		for _, dir := range processes {
			line, _ := os.ReadFile(dir + "/cmdline")
			mounts, _ := os.ReadFile(dir + "/mountinfo")
			if bytes.Contains(line, []byte(args[0])) || bytes.Contains(mounts, []byte(args[0])) {
				found = append(found, dir+" "+strconv.Quote(string(line)))
			}
		}
		return (len(found) == 0) == negated
	})
}

func holds(ts *testscript.TestScript, negated bool, args []string) {
	var found []string
	ts.Check(filepath.WalkDir(ts.MkAbs(args[0]), func(path string, entry fs.DirEntry, err error) error {
		var content []byte
		if err == nil && entry.Type().IsRegular() {
			content, err = os.ReadFile(path)
		}
		if strings.Contains(path, args[1]) || bytes.Contains(content, []byte(args[1])) {
			found = append(found, path)
		}
		return err
	}))
	if (len(found) == 0) != negated {
		ts.Fatalf("%q is in these files under %s: %v", args[1], args[0], found)
	}
}
