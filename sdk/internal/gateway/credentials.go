package gateway

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/sbx-provisioner/sbx/sdk/internal/credential"
)

// A credential's value is only ever in a gateway's memory. Its binding and the authority are in
// files, so that after a restart the sandbox's running programs still trust the next gateway.

const (
	bindingsFile  = "credentials.json"
	authorityFile = "authority.json"
)

type bindings struct {
	Credentials []credential.Binding `json:"credentials"`

	// Ticket shows that the values on the socket come from whoever can write this file.
	Ticket string `json:"ticket"`
}

// values follows commandCredentials on the socket.
type values struct {
	Ticket string            `json:"ticket"`
	ByName map[string]string `json:"by_name"`
}

func (f Folder) bindings() (b bindings, _ error) {
	if err := f.read(bindingsFile, &b); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return bindings{}, err
	}
	return b, nil
}

func (f Folder) authority() (credential.Authority, error) {
	var text []byte
	if err := f.read(authorityFile, &text); err != nil {
		return credential.Authority{}, err
	}
	return credential.ParseAuthority(text)
}

// Authority returns the certificate that the sandbox is to trust. It is made at the first call.
func (h *Lock) Authority() (string, error) {
	if authority, err := h.authority(); err == nil {
		return authority.Certificate(), nil
	}
	text, err := credential.NewAuthority(filepath.Base(string(h.Folder)))
	if err == nil {
		err = h.write(authorityFile, text)
	}
	if err != nil {
		return "", fmt.Errorf("making the gateway's authority: %w", err)
	}
	authority, err := credential.ParseAuthority(text)
	if err != nil {
		return "", err
	}
	return authority.Certificate(), nil
}

// SaveBindings replaces the credentials that a gateway starts with. They need [Lock.Authority].
func (h *Lock) SaveBindings(credentials []credential.Binding) error {
	if len(credentials) == 0 {
		return h.remove(bindingsFile)
	}
	return h.write(bindingsFile, bindings{Credentials: credentials, Ticket: rand.Text()})
}

// SendValues has the running gateway put the saved bindings in force, with values by name. After
// an error it may have the earlier ones, and must be ended.
func (h *Lock) SendValues(ctx context.Context, byName map[string]string) error {
	saved, err := h.bindings()
	if err != nil {
		return err
	}
	answer, err := h.ring(ctx, commandCredentials, changeTimeout, &values{Ticket: saved.Ticket, ByName: byName})
	if err == nil && answer.Error != "" {
		err = errors.New(answer.Error)
	}
	return err
}

// LostCredentials returns the bindings if the gateway does not have their values. Without any,
// it costs one failed open.
func (f Folder) LostCredentials(ctx context.Context) []credential.Binding {
	saved, _ := f.bindings() // no gateway has loaded a file that cannot be read
	if len(saved.Credentials) == 0 {
		return nil
	}
	if answer, _ := f.ring(ctx, commandStatus, changeTimeout, nil); answer.HasValues {
		return nil
	}
	return saved.Credentials
}

func (s *Server) hasValues() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	saved, err := s.folder.bindings()
	return err == nil && saved.Ticket == s.ticket
}

// loadCredentials puts the saved bindings in force. With no values, their requests are refused.
func (s *Server) loadCredentials(given *values) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	saved, err := s.folder.bindings()
	switch {
	case err != nil:
		return err
	case given == nil:
		given = &values{}
	case given.Ticket != saved.Ticket:
		return errors.New("the values are for other credentials")
	}
	var authority credential.Authority
	if len(saved.Credentials) > 0 {
		if authority, err = s.folder.authority(); err != nil {
			return fmt.Errorf("reading the gateway's authority: %w", err)
		}
	}
	if err := s.proxy.SetCredentials(authority, saved.Credentials, given.ByName); err != nil {
		return err
	}
	s.ticket = given.Ticket
	return nil
}
