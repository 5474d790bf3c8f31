package subcommand

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sbx-provisioner/sbx/sdk/guest/account"
	"github.com/sbx-provisioner/sbx/sdk/guest/internal/self"
)

// These subcommands give a user an entry where the guest cannot write to /etc/passwd.
const (
	nameCopyAccounts = "copy-accounts"
	nameCopyEtc      = "copy-etc"

	addedMark = "added" // beside copies that differ from the image's files
)

// CopyAccountsArgs starts a process that writes passwd and group into dir, to be mounted in
// /etc. They have an entry for user, or if that is empty for the process's own, which it
// also writes to userFile as [WriteUserArgs] does.
func CopyAccountsArgs(userFile, dir, user, home string) []string {
	return []string{self.ModeArg, nameCopyAccounts, userFile, dir, user, home}
}

// CopyEtcArgs starts a process that copies /etc to a folder, for a container that cannot mount
// single files. It does so, and prints true, only if [CopyAccountsArgs] added an entry in accounts.
func CopyEtcArgs(accounts, to string) []string {
	return []string{self.ModeArg, nameCopyEtc, accounts, to}
}

func copyAccounts(userFile, dir, user, home string) error {
	if err := writeUser(userFile); err != nil {
		return err
	}
	// Several may run at once, and the first to finish ends the others.
	draft, err := os.MkdirTemp(filepath.Dir(dir), "accounts")
	if err != nil {
		return err
	}
	added, err := account.CopyTables(draft, user, home)
	if err == nil && added {
		err = os.WriteFile(filepath.Join(draft, addedMark), nil, 0o644)
	}
	if err := errors.Join(err, os.Chmod(draft, 0o755)); err != nil {
		return fmt.Errorf("adding the user to a copy of /etc/passwd: %w", err)
	}
	if err := os.Rename(draft, dir); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func copyEtc(accounts, to string) error {
	if _, err := os.Stat(filepath.Join(accounts, addedMark)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := empty(to); err != nil {
		return err
	}
	if err := (exactCopy{linked: map[inode]string{}, unprivileged: os.Geteuid() != 0}).entry("/etc", to); err != nil {
		return err
	}
	_, err := fmt.Print(true)
	return err
}
