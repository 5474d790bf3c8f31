// Package gateway keeps the files of a sandbox's gateway, and starts, finds and
// ends its process.
package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk/hostfs"
	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
	"github.com/sbx-provisioner/sbx/sdk/internal/parent"
)

const (
	recordFile   = "rules.json"
	logFile      = "log.json"
	refusalsFile = "refusals.json" // the log of the first release's gateways
	requestFile  = "request.json"
	controlFile  = "control.sock"

	namesFile = "names"

	// lockFile is held by the gateway for as long as it serves. Whoever ends a gateway
	// removes it, so one that nobody holds marks a gateway that has died.
	lockFile = "lock"
)

// Folder is the path of one gateway's files.
type Folder string

// FolderOf returns the folder for a sandbox, which need not exist.
func FolderOf(home, id string) Folder { return Folder(filepath.Join(home, "gateway", id)) }

// Record holds a gateway's owner, rules, ports and links.
type Record struct {
	Owner string `json:"owner"`

	// Without Allowlist there is no proxy.
	Allowlist bool     `json:"allowlist"`
	Allow     []string `json:"allow"`
	Deny      []string `json:"deny"`

	// Parents are the proxies that it goes through, and Authorities, in PEM, what it trusts
	// beside this machine's.
	Parents     parent.Settings `json:"parents,omitzero"`
	Authorities string          `json:"authorities,omitempty"`

	// Transparent extends the allowlist to programs that do not use the proxy.
	Transparent bool `json:"transparent,omitempty"`

	// Open says that the gateway carries all of the sandbox's traffic.
	Open bool `json:"open,omitempty"`

	Ports []Port `json:"ports,omitempty"`
	Links []Link `json:"links,omitempty"`

	// Names are the sandbox's own names and their addresses, for which clients are not to use the proxy.
	Names []string `json:"names,omitempty"`

	// SharedLoopback says that the sandbox's loopback is the host's.
	SharedLoopback bool `json:"shared_loopback,omitempty"`

	// Suspended rules are being replaced, and no gateway may start under them. One that
	// is running has been narrowed to what both they and their replacement allow.
	Suspended bool `json:"suspended,omitempty"`
}

// Empty reports whether the record gives a gateway nothing to do. Such a record is kept
// only for the log of earlier rules.
func (r Record) Empty() bool { return !r.Allowlist && !r.Open && len(r.Ports)+len(r.Links) == 0 }

// Active reports whether a gateway should be serving the record, which may be nil.
func (r *Record) Active() bool { return r != nil && !r.Suspended && !r.Empty() }

// Rules returns the record's allowlist. Without one, they allow nothing.
func (r Record) Rules() (hostrule.List, error) { return hostrule.Parse(r.Allow, r.Deny) }

// SameRules reports whether two records list the same rules.
func (r Record) SameRules(other Record) bool {
	return r.Allowlist == other.Allowlist && slices.Equal(r.Allow, other.Allow) && slices.Equal(r.Deny, other.Deny)
}

// Record returns nil if there is none.
func (f Folder) Record() (*Record, error) {
	var record Record
	switch err := f.read(recordFile, &record); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return &record, nil
}

func (f Folder) path(name string) string { return filepath.Join(string(f), name) }

// ErrDamaged marks a file that exists but cannot be parsed.
var ErrDamaged = errors.New("damaged")

func (f Folder) read(name string, into any) error {
	text, err := os.ReadFile(f.path(name))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return fmt.Errorf("%s is %w (%w); replace the sandbox", f.path(name), ErrDamaged, err)
	}
	return nil
}

// write replaces a file atomically. Each file has one writer at a time.
func (f Folder) write(name string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	fresh := f.path(name + ".new")
	if err := os.WriteFile(fresh, text, 0o600); err != nil {
		return err
	}
	return os.Rename(fresh, f.path(name))
}

// Lock is the exclusive right to change a folder, and to start or end its gateway. The
// kernel releases it if its holder dies.
type Lock struct {
	Folder
	held hostfs.Hold
}

// Lock waits for the folder's lock. If the folder is missing, it creates it when asked
// to and otherwise returns nil.
func (f Folder) Lock(ctx context.Context, create bool) (*Lock, error) {
	take := hostfs.HoldFolder
	if create {
		take = hostfs.MakeAndHold
	}
	switch held, err := take(ctx, string(f)); {
	case err == nil:
		return &Lock{Folder: f, held: held}, nil
	case errors.Is(err, fs.ErrNotExist) && !create:
		return nil, nil
	default:
		return nil, err
	}
}

// Release unlocks the folder, and removes it if it is empty.
func (h *Lock) Release() { h.held.ReleaseAndTidy() }

// Save replaces the record. A power cut cannot bring back an earlier one, whose
// rules may have been wider.
func (h *Lock) Save(record Record) error {
	_, err := os.Stat(h.path(recordFile))
	isFirst := errors.Is(err, fs.ErrNotExist)
	if err := h.write(recordFile, record); err != nil || isFirst {
		return err
	}
	file, err := os.Open(h.path(recordFile))
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close(), h.held.Dir.Sync())
}

// ForgetRefusals removes the log of the first release, whose entries cannot be judged
// under other rules.
func (h *Lock) ForgetRefusals() error { return h.remove(refusalsFile) }

func (f Folder) remove(name string) error {
	if err := os.Remove(f.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Remove deletes the folder. The gateway must not be running.
func (h *Lock) Remove() error { return os.RemoveAll(string(h.Folder)) }
