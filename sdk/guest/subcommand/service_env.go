package subcommand

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// The files of a [ServiceInit.Folder]. Each is a list, with a NUL after each item.
const (
	ServiceSecretsFile = "secrets"
	ServiceEnvironFile = "environ"
)

// ServiceSecrets are the variables and the last arguments of a service that its container's
// settings must not hold.
type ServiceSecrets struct {
	Env  []string // NAME=VALUE
	Args []string
}

// Encode returns the content of [ServiceSecretsFile].
func (s ServiceSecrets) Encode() string {
	return terminated(slices.Concat(s.Env, []string{""}, s.Args))
}

func terminated(items []string) string { return strings.Join(append(items, ""), "\x00") }

// prepare gives the process the service's variables, and returns the whole of its argv.
func (e ServiceInit) prepare(argv []string) (_ []string, err error) {
	var secrets ServiceSecrets
	if e.AwaitsSecrets {
		items, err := awaitList(filepath.Join(e.Folder, ServiceSecretsFile))
		if err != nil {
			return nil, fmt.Errorf("waiting for the service's secrets, which only sbx can pass on: %w", err)
		}
		if gap := slices.Index(items, ""); gap >= 0 {
			secrets = ServiceSecrets{Env: items[:gap], Args: items[gap+1:]}
		}
	}
	for _, name := range e.Unset {
		err = errors.Join(err, os.Unsetenv(name))
	}
	for _, entry := range slices.Concat(e.Env, secrets.Env) {
		name, value, _ := strings.Cut(entry, "=")
		err = errors.Join(err, os.Setenv(name, value))
	}
	if err == nil && e.Folder != "" {
		err = saveEnviron(filepath.Join(e.Folder, ServiceEnvironFile))
	}
	return append(argv, secrets.Args...), err
}

func saveEnviron(name string) error {
	draft, err := os.CreateTemp(filepath.Dir(name), "")
	if err != nil {
		return err
	}
	_, err = draft.WriteString(terminated(os.Environ()))
	return errors.Join(err, draft.Close(), os.Rename(draft.Name(), name))
}

// ServiceEnviron returns the variables of the service that has this [ServiceInit.Folder].
func ServiceEnviron(folder string) (environ []string, err error) {
	if environ, err = awaitList(filepath.Join(folder, ServiceEnvironFile)); err != nil {
		err = fmt.Errorf("reading the service's variables: %w", err)
	}
	return environ, err
}

// awaitList reads a file that another process is about to rename into place.
func awaitList(name string) ([]string, error) {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		if content, err := os.ReadFile(name); !errors.Is(err, fs.ErrNotExist) || time.Now().After(deadline) {
			items := strings.Split(string(content), "\x00")
			return items[:len(items)-1], err
		}
	}
}
