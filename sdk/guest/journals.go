package guest

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/sbx-provisioner/sbx/sdk/guest/account"
	"github.com/sbx-provisioner/sbx/sdk/hostfs"
	"github.com/sbx-provisioner/sbx/sdk/internal/journal"
)

// mostNames bounds the listing of a folder that commands can fill.
const mostNames = 4096

// journalFiles is one job's folder. It is accessed with the permissions of the sandbox's
// user, so a link planted there gives no extra access. An unreadable file counts as
// missing.
type journalFiles struct {
	user account.Account
	dir  string
}

// journalOf returns a job's folder, or for an empty id the folder of all jobs.
func (s *server) journalOf(id string) journalFiles {
	return journalFiles{s.user, filepath.Join(s.ownDir(), journal.Folder, id)}
}

func (f journalFiles) create(name string) (file io.WriteCloser, err error) {
	err = f.user.Do(func() (err error) {
		if err := os.MkdirAll(f.dir, 0o700); err != nil {
			return err
		}
		path := filepath.Join(f.dir, name)
		_ = os.Remove(path) // only a command can have put one there
		file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		return err
	})
	return file, err
}

func (f journalFiles) write(name, content string) error {
	file, err := f.create(name)
	if err != nil {
		return err
	}
	_, err = io.WriteString(file, content)
	return errors.Join(err, file.Close())
}

func (f journalFiles) remove(name string) {
	_ = f.user.Do(func() error { return os.Remove(filepath.Join(f.dir, name)) }) // a command may have done so
}

func (f journalFiles) discard() {
	_ = f.user.Do(func() error { return hostfs.RemoveTree(f.dir) }) // the next job tries again
}

func (f journalFiles) names() (names []string) {
	_ = f.user.Do(func() error {
		dir, err := os.OpenFile(f.dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		defer dir.Close()
		names, err = dir.Readdirnames(mostNames)
		return err
	})
	return names
}

func (f journalFiles) read(name string, from, most int64) (content []byte) {
	_ = f.user.Do(func() error {
		file, err := os.OpenFile(filepath.Join(f.dir, name), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := requireRegular(file.Stat()); err != nil {
			return err
		}
		content, err = io.ReadAll(io.NewSectionReader(file, from, most))
		return err
	})
	return content
}

// entry reads the journal of a job that is not running.
func (f journalFiles) entry(id string) journal.Entry {
	note := func(name string) string { return string(f.read(name, 0, journal.LargestNote)) }
	return journal.Parse(id, note(journal.HeadFile), note(journal.ExitFile), false)
}
