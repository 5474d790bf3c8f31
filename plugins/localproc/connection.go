package localproc

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/bounded"
)

// connection adds to the guest's runtime what needs knowledge of the host.
type connection struct {
	sdk.Guest
	backend *backend
	box     box
}

// Exec adds a hint when a program was not found because it is hidden from the sandbox.
func (c *connection) Exec(ctx context.Context, req sdk.ExecRequest) (sdk.ExecResult, error) {
	messages, newline := &req.Stderr, "\n"
	if req.Terminal != nil {
		messages, newline = &req.Stdout, "\r\n"
	}
	to, recent := *messages, &bounded.Tail{Limit: 1024}
	*messages = io.MultiWriter(recent, to)
	if req.MergeOutput && req.Terminal == nil { // the guest's own message is still on Stderr
		req.Stdout = io.MultiWriter(recent, req.Stdout)
	}

	result, err := c.Guest.Exec(ctx, req)
	if err == nil && (result.ExitCode == 126 || result.ExitCode == 127) { // under Landlock it is found, and denied
		if hint := c.hint(missingProgram(recent.String())); hint != "" {
			fmt.Fprint(to, hint+newline)
		}
	}
	return result, err
}

// Listen needs a sandbox that has a loopback interface.
func (c *connection) Listen(ctx context.Context, req sdk.ListenRequest) (sdk.Listener, error) {
	spec, err := c.box.readSpec()
	if err != nil {
		return nil, err
	}
	if spec.Isolation.Landlock && !spec.openNetwork() {
		return nil, sdk.Errorf(sdk.CodeUnsupported, "the sandbox was made without user namespaces, so it has no loopback; replace it on a host that allows them")
	}
	return c.Guest.Listen(ctx, req)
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

// hint is empty unless name is a hidden program on the host's PATH. The name comes from the
// sandbox, so no other host path is examined.
func (c *connection) hint(name string) string {
	program := findOnHostPath(name)
	spec, err := c.box.readSpec()
	if program == "" || err != nil || !spec.confined() {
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
	return fmt.Sprintf(`sbx: %s exists on this machine but is hidden from the sandbox; add %s to read_paths in config "localproc"`,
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
