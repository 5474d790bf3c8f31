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

// connection is the guest's runtime, plus what only the host can know.
type connection struct {
	sdk.Guest
	backend *backend
	box     box
}

// Exec says so when a program that was not found exists but is hidden.
func (c *connection) Exec(ctx context.Context, req sdk.ExecRequest) (sdk.ExecResult, error) {
	messages, newline := &req.Stderr, "\n"
	if req.Terminal != nil {
		messages, newline = &req.Stdout, "\r\n"
	}
	to, recent := *messages, &bounded.Tail{Limit: 1024}
	*messages = io.MultiWriter(recent, to)

	result, err := c.Guest.Exec(ctx, req)
	if err == nil && (result.ExitCode == 126 || result.ExitCode == 127) { // under Landlock it is found, and denied
		if hint := c.hint(missingProgram(recent.String())); hint != "" {
			fmt.Fprint(to, hint+newline)
		}
	}
	return result, err
}

// Listen takes a loopback that is the sandbox's own.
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

// missingProgram reads the last complaint of the guest, a shell or env.
func missingProgram(output string) string {
	complaint := regexp.MustCompile(`(?m): ['‘]?([\w./+@-]+)['’]?: (?:command not found|not found|No such file or directory|[Pp]ermission denied)\r?$`)
	matches := complaint.FindAllStringSubmatch(output, -1)
	if len(matches) == 0 {
		return ""
	}
	return matches[len(matches)-1][1]
}

// hint is empty unless name is a hidden program on the host's PATH. The name
// comes from the sandbox, so nothing else on the host is looked at.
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
		actual, links, err := trace(path)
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

// pathsFor returns what to show for a program to run: the toolchain or else
// the folder that it is in, and the same for the file that it links to.
func pathsFor(program string) []string {
	var paths []string
	actual, _, _ := trace(program)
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
