package localproc

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// hintWindow is how much of the end of each stream is searched for the cause of a failure.
const hintWindow = 16 << 10

// hint explains a failure from the end of its output, or is empty. The kernel does not tell sbx what it has denied.
func (c *connection) hint(ctx context.Context, code int, output string) string {
	spec, err := c.box.readSpec()
	if err != nil || !spec.confined() {
		return ""
	}
	if code == 126 || code == 127 { // under Landlock it is found, and denied
		if hint := c.hiddenProgramHint(spec, missingProgram(output)); hint != "" {
			return hint
		}
	}
	if spec.Isolation.Landlock && regexp.MustCompile(`(?i)permission ?denied|operation not permitted|AccessDenied|EACCES|EPERM`).MatchString(output) {
		return c.landlockHint(ctx, spec)
	}
	return ""
}

func (c *connection) landlockHint(ctx context.Context, spec boxSpec) string {
	closed := "/dev/shm, /tmp outside $TMPDIR"
	if !spec.openNetwork() {
		closed += ", UDP"
	}
	host, err := c.backend.confinement(ctx)
	if err != nil {
		return ""
	}
	return fmt.Sprintf("without user namespaces, %s and System V IPC are closed to the sandbox; if the command needs one, use the Docker backend, or %s",
		closed, cmp.Or(host.namespaces.Fix, "run `sbx apply`, since the host now has them"))
}

// missingProgram returns the name in the last "not found" message of the guest, a shell or env.
func missingProgram(output string) string {
	pattern := regexp.MustCompile(`(?m): ['‘]?([\w./+@-]+)['’]?: (?:command not found|not found|No such file or directory|[Pp]ermission denied)\r?$`)
	matches := pattern.FindAllStringSubmatch(output, -1)
	if len(matches) == 0 {
		return ""
	}
	return matches[len(matches)-1][1]
}

// hiddenProgramHint is empty unless name is a hidden program on the host's PATH. The name comes
// from the sandbox, so no other host path is examined.
func (c *connection) hiddenProgramHint(spec boxSpec, name string) string {
	program := findOnHostPath(name)
	if program == "" {
		return ""
	}
	view, err := c.backend.view(spec)
	if err != nil || view.shows(program) {
		return ""
	}
	var entries []string
	for _, path := range pathsFor(program) {
		actual, links, err := resolve(path)
		if err != nil || view.checkGrantable(actual, links) != nil {
			return ""
		}
		if entry := strconv.Quote(abbreviate(path)); !view.shows(path) && !slices.Contains(entries, entry) {
			entries = append(entries, entry)
		}
	}
	if len(entries) == 0 {
		entries = []string{strconv.Quote(abbreviate(program))}
	}
	return fmt.Sprintf(`%s exists on this machine but is hidden from the sandbox; add %s to read_paths in config "localproc"`,
		program, strings.Join(entries, ", "))
}

func findOnHostPath(name string) string {
	for _, dir := range hostPath() {
		program := filepath.Join(dir, filepath.Base(name))
		if name != program && name != filepath.Base(name) {
			continue
		}
		if info, err := os.Stat(program); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return program
		}
	}
	return ""
}

// pathsFor returns the read_paths that a program needs: its toolchain or else its folder, and the
// same for the target of its link.
func pathsFor(program string) []string {
	var paths []string
	actual, _, _ := resolve(program)
	for _, file := range []string{program, actual} {
		needed := []string{filepath.Dir(file)}
		if needed[0] == userHome() {
			needed[0] = file
		}
		for _, t := range toolchains {
			if installed := t.installed(userHome()); slices.ContainsFunc(installed, containerOf(file)) {
				needed = installed
			}
		}
		paths = append(paths, needed...)
	}
	return paths
}
