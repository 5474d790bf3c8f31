package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// State has only keyed digests of secrets. Their values come from the
// configuration, and are sent again whenever a restart has made the sandbox lose them.

// DigestSecrets returns what a record holds in place of the secrets' values.
func DigestSecrets(store *state.Store, secrets map[string]string) (digests map[string]string, err error) {
	if len(secrets) > 0 {
		digests = maps.Clone(secrets)
	}
	for name, value := range secrets {
		if value == model.Unknown {
			continue
		}
		if digests[name], err = store.Digest(name, value); err != nil {
			return nil, err
		}
	}
	return digests, nil
}

// DigestSetupSecrets returns the sorted digests of the secrets of all setup steps.
func DigestSetupSecrets(store *state.Store, declared config.Sandbox) ([]string, error) {
	var all []string
	for _, step := range declared.Steps {
		digests, err := DigestSecrets(store, step.Secrets)
		if err != nil {
			return nil, err
		}
		all = slices.AppendSeq(all, maps.Values(digests))
	}
	slices.Sort(all)
	return all, nil
}

// SecretValues are the values to mask in a sandbox's output, and never nil. They
// include those of every setup step, which may have left them in a file.
func SecretValues(declared config.Sandbox) []string {
	secrets := slices.AppendSeq([]string{}, maps.Values(declared.Secrets))
	for _, step := range declared.Steps {
		secrets = slices.AppendSeq(secrets, maps.Values(step.Secrets))
	}
	for _, service := range declared.Services {
		secrets = slices.AppendSeq(secrets, maps.Values(service.Secrets))
	}
	return secrets
}

// SetSecrets replaces all the secrets that the sandbox holds.
func (s *Sandbox) SetSecrets(ctx context.Context, secrets map[string]string) error {
	err := s.WithRuntime(ctx, func(runtime engine.Runtime) error {
		return runtime.SetSecrets(ctx, sdk.SetSecretsRequest{Secrets: secrets})
	})
	if err != nil {
		return fmt.Errorf("passing on its secrets: %w", err)
	}
	return nil
}

// useWithSecrets is Use for a call that needs secrets or credentials. If the sandbox has lost
// them, it sends them again and repeats the call.
func (s *Sandbox) useWithSecrets(ctx context.Context, call func(engine.Runtime) error) error {
	return s.Use(ctx, func(runtime engine.Runtime) error {
		if err := call(runtime); sdk.CodeOf(err) != sdk.CodeNoSecret {
			return err
		}
		secrets, credentials, err := s.readSecrets(ctx)
		if err == nil && len(secrets) > 0 {
			err = s.SetSecrets(ctx, secrets)
		}
		if err == nil {
			_, err = s.sendCredentials(ctx, s.Record.Spec.Credentials, credentials)
		}
		if err != nil {
			return err
		}
		return call(runtime)
	})
}

// readSecrets returns the values that were last applied, from the configuration.
func (s *Sandbox) readSecrets(ctx context.Context) (secrets, credentials map[string]string, _ error) {
	names := slices.Sorted(maps.Keys(model.Merge(s.Record.Spec.Secrets, s.placeholders(s.Record.Spec.Credentials))))
	declared, err := s.declaredWithSameSecrets(ctx)
	if err == nil {
		err = s.checkSameCredentials(declared)
	}
	if err != nil {
		return nil, nil, append(diag.Errorf(sdk.CodeInvalid, s.Record.Address.String()+" needs its secrets again",
			"Secrets are not stored, so after a restart sbx reads %s from the configuration, with the variables that `sbx apply` takes.", strings.Join(names, ", ")),
			diag.From(err)...)
	}
	secrets = map[string]string{}
	for name := range s.Record.Spec.Secrets {
		secrets[name] = declared.Secrets[name]
	}
	return secrets, declared.Credentials, nil
}

// declaredWithSameSecrets returns the sandbox's declaration, if each recorded secret
// still has its value there.
func (s *Sandbox) declaredWithSameSecrets(ctx context.Context) (config.Sandbox, error) {
	declared, err := s.declaration(ctx)
	if err == nil {
		err = s.checkSameSecrets(s.Record.Spec.Secrets, declared.Secrets)
	}
	return declared, err
}

func (s *Sandbox) declaration(ctx context.Context) (config.Sandbox, error) {
	cfg, _, err := s.Project.ConfigWithFacts(ctx)
	if err != nil {
		return config.Sandbox{}, err
	}
	declared, problems := cfg.Evaluate(ctx, cfg.Destination(s.Record.Address))
	return declared, problems.Err()
}

// checkSameSecrets requires that each recorded secret is declared, with the value that was applied.
func (s *Sandbox) checkSameSecrets(recorded, declared map[string]string) error {
	digests, err := DigestSecrets(s.store, declared)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(recorded)) {
		if value, ok := declared[name]; !ok || value == model.Unknown {
			return fmt.Errorf("%s is no longer in the configuration; run `sbx apply`", name)
		}
		// A forgotten variable may have a default, and no plan would show the change.
		if digests[name] != recorded[name] {
			return errOtherValue(name)
		}
	}
	return nil
}

func errOtherValue(name string) error {
	return sdk.Errorf(sdk.CodeInvalid, "%s does not have the value that was applied; give that one, or change it with `sbx apply`", name)
}

// secretsToMask returns given, unless that is nil. Then it returns the values of the
// sandbox's and its setup's secrets, if the configuration still has those.
func (s *Sandbox) secretsToMask(ctx context.Context, given []string) (values []string, known bool) {
	if given != nil || len(s.Record.Spec.Secrets)+len(s.Record.SetupSecrets) == 0 && !s.Record.Spec.HasServiceSecrets() {
		return given, true
	}
	if s.Record.Instance != s.Project.Instance {
		return nil, false
	}
	declared, err := s.declaredWithSameSecrets(ctx)
	for _, service := range s.Record.Spec.Services {
		err = cmp.Or(err, s.checkSameSecrets(service.Secrets, declared.Services[service.Name].Secrets))
	}
	if err != nil {
		return nil, false
	}
	digests, err := DigestSetupSecrets(s.store, declared)
	return SecretValues(declared), err == nil && slices.Equal(digests, s.Record.SetupSecrets)
}
