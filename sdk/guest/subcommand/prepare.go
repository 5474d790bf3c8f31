package subcommand

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk/guest/account"
	"github.com/sbx-provisioner/sbx/sdk/guest/internal/self"
)

const namePrepare = "prepare"

// Preparation is what a sandbox's volumes need before they are mounted.
type Preparation struct {
	Tops map[string]Top `json:",omitempty"` // as for [SetTops]

	Open []string // folders that every user may write to

	// Folders and Files are made with their parents, unless they exist, and
	// belong to User. So does Home, if it is empty until then.
	Folders, Files []string
	User, Home     string

	// Claim is a folder that becomes User's, with all that is in it.
	Claim string `json:",omitempty"`

	// Register adds User, with Home, to the /etc/passwd of the process's own root.
	Register bool `json:",omitempty"`
}

// PrepareArgs starts a process that carries out a preparation, as root.
func PrepareArgs(p Preparation) []string {
	encoded, _ := json.Marshal(p) // strings always encode
	return []string{self.ModeArg, namePrepare, string(encoded)}
}

func prepareVolumes(encoded string) error {
	var p Preparation
	if err := json.Unmarshal([]byte(encoded), &p); err != nil {
		return fmt.Errorf("reading what to prepare: %w", err)
	}
	user, _ := account.Find(p.User) // the guest itself refuses one that the image lacks
	err := SetTops(p.Tops)
	if p.Register {
		err = cmp.Or(err, user.Register(p.Home))
	}
	if p.Claim != "" {
		err = cmp.Or(err, claim(user, p.Claim))
	}
	for _, dir := range p.Open {
		err = cmp.Or(err, os.Chmod(dir, 0o777))
	}
	// The guest chowns the home only if it is empty, and it is about to get entries.
	inHome := func(name string) bool { return strings.HasPrefix(name+"/", p.Home+"/") }
	if entries, readErr := os.ReadDir(p.Home); readErr == nil && len(entries) == 0 && slices.ContainsFunc(slices.Concat(p.Folders, p.Files), inHome) {
		err = cmp.Or(err, user.MakeOwnDir(p.Home))
	}
	for _, dir := range p.Folders {
		err = cmp.Or(err, ensure(user, dir, makeFolder))
	}
	for _, file := range p.Files {
		err = cmp.Or(err, ensure(user, file, func(name string) error { return os.WriteFile(name, nil, 0o644) }))
	}
	return err
}

func claim(a account.Account, dir string) error {
	return filepath.WalkDir(dir+"/", func(name string, _ fs.DirEntry, err error) error { // the slash follows a link at dir
		if err != nil {
			return err
		}
		return os.Lchown(name, a.UID, a.GID)
	})
}

func makeFolder(name string) error { return os.Mkdir(name, 0o755) }

// ensure makes an entry and its parents for the user, and leaves alone those that exist.
func ensure(a account.Account, name string, create func(string) error) error {
	if _, err := os.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := ensure(a, filepath.Dir(name), makeFolder); err != nil {
		return err
	}
	if err := create(name); err != nil {
		return err
	}
	return os.Lchown(name, a.UID, a.GID)
}
