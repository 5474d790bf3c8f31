// Package captable checks the table in docs/capabilities.md against the results of the conformance
// suite. Each backend's run has one column.
package captable

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	page   = "docs/capabilities.md"
	corner = "Capability"
)

// proofs names the check that exercises a capability, where its check under capability/ is not enough.
func proofs() map[sdk.Capability]string {
	return map[sdk.Capability]string{
		sdk.CapLevelReadOnly: "level/readonly", sdk.CapLevelWorkspaceWrite: "level/workspace-write", sdk.CapLevelFull: "level/full",
		sdk.CapNetworkNone: "network/none", sdk.CapNetworkAllowlist: "allowlist/is-the-only-route", sdk.CapNetworkOpen: "network/open",
		sdk.CapNetworkWildcard: "allowlist/wildcard-is-public-names", sdk.CapNetworkLog: "allowlist/logs-what-it-decides",
		sdk.CapCredentials: "credentials/reach-their-host",
		sdk.CapLimitCPU:    "limits/cpu", sdk.CapLimitMemory: "limits/memory", sdk.CapLimitPIDs: "limits/pids",
		sdk.CapTTL: "lifetime/ttl", sdk.CapKeepAlive: "lifetime/keep-alive",
		sdk.CapPorts: "port/lasts-as-its-sandbox", sdk.CapLinks: "link/reaches-one-port",
		sdk.CapServices: "service/reports-its-end", sdk.CapServiceControl: "service/has-its-own-setting", sdk.CapCaches: "cache/is-shared-and-kept",
		sdk.CapSnapshot: "snapshot/keeps-files", sdk.CapSnapshotSecrets: "snapshot/holds-no-secrets",
		sdk.CapMount: "mount/is-shared", sdk.CapStop: "stop/keeps-files", sdk.CapUpdate: "update/keeps-files",
		sdk.CapTerminal: "terminal/has-its-size", sdk.CapJobTerminal: "job/terminal-outlives-clients", sdk.CapInterpreter: "code/gives-output-and-results",
	}
}

// Check compares a backend's column with a whole run that has passed, or with
// SBX_TEST_UPDATE=1 writes it. What a backend can do depends on the host, so a
// difference fails the test only under SBX_TEST_STRICT=1, where nothing is missing.
func Check(t testing.TB, backend string, report conformance.Report) {
	t.Helper()
	update, strict := os.Getenv("SBX_TEST_UPDATE") == "1", os.Getenv("SBX_TEST_STRICT") == "1"
	if !update && !strict || t.Failed() || len(report.Results) < len(conformance.Checks()) {
		return
	}
	path, err := findPage()
	if err == nil {
		err = reconcile(path, backend, column(report), update)
	}
	if err != nil {
		t.Error(err)
	}
}

// column returns a cell for each capability.
func column(report conformance.Report) map[sdk.Capability]string {
	passed := func(name string) bool {
		return slices.ContainsFunc(report.Results, func(r conformance.Result) bool { return r.Name == name && r.Status == conformance.StatusPass })
	}
	cells := map[sdk.Capability]string{}
	for _, c := range sdk.Capabilities() {
		switch proof := proofs()[c]; {
		case !report.Host.Support(c).Available:
			cells[c] = "no"
		case passed("capability/"+string(c)) && (proof == "" || passed(proof)):
			cells[c] = "yes"
		default:
			cells[c] = "declared"
		}
	}
	return cells
}

func findPage() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, page)); err == nil {
			return filepath.Join(dir, page), nil
		}
	}
	return "", errors.Join(fmt.Errorf("no folder above the test has %s", page), err)
}

// reconcile locks the page, since the tests of several packages run at once.
func reconcile(path, backend string, cells map[sdk.Capability]string, update bool) error {
	lock, err := os.Open(path)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("locking %s: %w", path, err)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	start := strings.Index(string(text), "| "+corner+" |")
	if start < 0 {
		return fmt.Errorf("%s has no table that starts with %q", path, corner)
	}
	old, _, _ := strings.Cut(string(text[start:]), "\n\n")
	old = strings.TrimSpace(old)
	switch table := withColumn(old, backend, cells); {
	case table == old:
		return nil
	case update:
		return os.WriteFile(path, []byte(strings.Replace(string(text), old, table, 1)), 0o644)
	default:
		return fmt.Errorf("%s is out of date for %s; run this test with SBX_TEST_UPDATE=1 to make it:\n%s", page, backend, table)
	}
}

// withColumn keeps the other columns, and gives every capability a row.
func withColumn(table, backend string, cells map[sdk.Capability]string) string {
	rows := map[string][]string{}
	for line := range strings.Lines(table) {
		row := strings.Split(strings.Trim(line, "| \n"), " | ")
		rows[row[0]] = row
	}
	header := rows[corner]
	if !slices.Contains(header, backend) {
		header = append(header, backend)
	}
	format := func(row []string) string { return "| " + strings.Join(row, " | ") + " |" }
	lines := []string{format(header), strings.Repeat("|---", len(header)) + "|"}
	for _, c := range sdk.Capabilities() {
		name := "`" + string(c) + "`"
		row := slices.Repeat([]string{"?"}, len(header))
		copy(row, rows[name])
		row[0], row[slices.Index(header, backend)] = name, cells[c]
		lines = append(lines, format(row))
	}
	return strings.Join(lines, "\n")
}
