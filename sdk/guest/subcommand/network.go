package subcommand

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest/internal/self"
	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
)

const (
	nameRedirect = "redirect"
	nameHosts    = "hosts"

	// HostsFile is what [HostsArgs] edits.
	HostsFile = "/etc/hosts"

	editedMark = " # sbx"
)

// RedirectArgs starts the process that an sdk.Redirector runs.
func RedirectArgs(redirects []sdk.Redirect) []string {
	encoded, _ := json.Marshal(redirects) // addresses always encode
	return []string{self.ModeArg, nameRedirect, string(encoded)}
}

func redirect(encoded string) error {
	var redirects []sdk.Redirect
	if err := json.Unmarshal([]byte(encoded), &redirects); err != nil {
		return fmt.Errorf("reading the redirects: %w", err)
	}
	return intercept.SetUpRedirects(intercept.Local, redirects)
}

// HostsEdit changes the names in a hosts file that an engine wrote.
type HostsEdit struct {
	Given  []sdk.Name // those that the engine was told to write
	Wanted []sdk.Name
}

// HostsArgs starts a process that edits its own [HostsFile].
func HostsArgs(edit HostsEdit) []string {
	encoded, _ := json.Marshal(edit) // strings always encode
	return []string{self.ModeArg, nameHosts, string(encoded)}
}

// Apply returns the file with the wanted names in place of the given ones and those of earlier
// edits. It keeps every other line.
func (e HostsEdit) Apply(file string) string {
	var edited strings.Builder
	missing := slices.Clone(e.Wanted)
	for line := range strings.Lines(file) {
		line = strings.TrimSuffix(line, "\n")
		entry, added := strings.CutSuffix(line, editedMark)
		var name sdk.Name
		if fields := strings.Fields(entry); len(fields) == 2 {
			name = sdk.Name{Address: fields[0], Name: fields[1]}
		}
		if i := slices.Index(missing, name); i >= 0 {
			missing = slices.Delete(missing, i, i+1)
		} else if added || slices.Contains(e.Given, name) {
			continue
		}
		edited.WriteString(line + "\n")
	}
	return edited.String() + strings.ReplaceAll(sdk.HostsLines(missing), "\n", editedMark+"\n")
}

// editHosts writes in place, since the file is a mount, and never leaves it empty for a moment.
func editHosts(encoded string) error {
	var edit HostsEdit
	if err := json.Unmarshal([]byte(encoded), &edit); err != nil {
		return fmt.Errorf("reading the names: %w", err)
	}
	old, err := os.ReadFile(HostsFile)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(HostsFile, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	size, err := file.WriteString(edit.Apply(string(old)))
	if err == nil {
		err = file.Truncate(int64(size))
	}
	return errors.Join(err, file.Close())
}
