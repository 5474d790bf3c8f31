package sandbox

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/authority"
	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// DigestCredentials returns a declaration's credentials as a record holds them.
func DigestCredentials(store *state.Store, declared config.Sandbox) ([]model.Credential, error) {
	digests, err := DigestSecrets(store, declared.Credentials)
	credentials := slices.Clone(declared.Spec.Credentials)
	for i, c := range credentials {
		credentials[i].Digest = digests[c.Name]
	}
	return credentials, err
}

// InstallCredentials replaces the sandbox's credentials, whose values are given by name. It has later
// commands trust their authority and a policy's ca_files, and no earlier ones. It follows each start
// too, which may have emptied the temp folder. The caller saves the record.
func (s *Sandbox) InstallCredentials(ctx context.Context, policy model.Policy, credentials []model.Credential, values map[string]string) error {
	if err := s.choosePlaceholders(ctx, credentials, values); err != nil {
		return err
	}
	trusted, err := s.sendCredentials(ctx, credentials, values)
	if err != nil {
		return err
	}
	if trusted = policy.Authorities() + trusted; trusted == "" {
		s.Record.Authorities = model.Authorities{}
		return nil
	}
	return s.WithRuntime(ctx, func(runtime engine.Runtime) error {
		installed, err := authority.Install(ctx, runtime, trusted)
		if err != nil {
			return fmt.Errorf("adding the authorities of network.ca_files and credentials: %w", err)
		}
		s.Record.Authorities = installed
		return nil
	})
}

// choosePlaceholders saves any new one, since only they show that the backend may hold credentials.
func (s *Sandbox) choosePlaceholders(ctx context.Context, credentials []model.Credential, values map[string]string) error {
	chosen := model.Merge(s.Record.Placeholders)
	for _, c := range credentials {
		chosen[c.Name] = placeholderFor(values[c.Name], chosen[c.Name])
	}
	if maps.Equal(chosen, s.Record.Placeholders) {
		return nil
	}
	s.Record.Placeholders = chosen
	return s.Save(ctx, s.Record.Phase, nil)
}

func (s *Sandbox) sendCredentials(ctx context.Context, credentials []model.Credential, values map[string]string) (authorities string, err error) {
	if len(s.Record.Placeholders) == 0 {
		return "", nil
	}
	req := sdk.SetCredentialsRequest{Ref: s.Ref()}
	for _, c := range credentials {
		if placeholder, given := s.Record.Placeholders[c.Name]; given {
			req.Credentials = append(req.Credentials, sdk.Credential{Binding: c.Binding, Placeholder: placeholder, Value: values[c.Name]})
		}
	}
	if authorities, err = s.Backend.SetCredentials(ctx, req); err != nil {
		return "", fmt.Errorf("passing on its credentials: %w", err)
	}
	return authorities, nil
}

// placeholders are the variables that a command gets for some credentials.
func (s *Sandbox) placeholders(credentials []model.Credential) map[string]string {
	variables := map[string]string{}
	for _, c := range credentials {
		if placeholder, given := s.Record.Placeholders[c.Name]; given {
			variables[c.Name] = placeholder
		}
	}
	return variables
}

// checkSameCredentials fails unless each recorded credential is still declared as it was applied.
func (s *Sandbox) checkSameCredentials(declared config.Sandbox) error {
	now, err := DigestCredentials(s.store, declared)
	if err != nil {
		return err
	}
	for _, applied := range s.Record.Spec.Credentials {
		switch i := slices.IndexFunc(now, func(c model.Credential) bool { return c.Name == applied.Name }); {
		case i < 0 || !reflect.DeepEqual(now[i].Binding, applied.Binding):
			return fmt.Errorf("credential %q has changed in the configuration; run `sbx apply`", applied.Name)
		case now[i].Digest != applied.Digest:
			return errOtherValue(applied.Name)
		}
	}
	return nil
}
