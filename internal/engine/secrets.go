package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/state"
	"github.com/sbx-provisioner/sbx/sdk"
)

// State has only keyed digests of secrets. Their values come from the
// configuration, and go to the sandbox again whenever it has lost them.

func digestSecrets(store *state.Store, secrets map[string]string) (digests map[string]string, err error) {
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

func setupDigests(store *state.Store, declared config.Sandbox) ([]string, error) {
	var all []string
	for _, step := range declared.Steps {
		digests, err := digestSecrets(store, step.Secrets)
		if err != nil {
			return nil, err
		}
		all = slices.AppendSeq(all, maps.Values(digests))
	}
	slices.Sort(all)
	return all, nil
}

func setupHasSecrets(declared config.Sandbox) bool {
	return len(secretValues(declared)) > len(declared.Secrets)
}

// secretValues includes those of every step: an earlier one may have left its
// secrets where a later one prints them.
func secretValues(declared config.Sandbox) []string {
	secrets := slices.AppendSeq([]string{}, maps.Values(declared.Secrets))
	for _, step := range declared.Steps {
		secrets = slices.AppendSeq(secrets, maps.Values(step.Secrets))
	}
	return secrets
}

// giveSecrets replaces the secrets that the sandbox had, by name, with those it should have.
func (t *task) giveSecrets(ctx context.Context, want *desire, had map[string]string) error {
	if len(want.declared.Secrets)+len(had) == 0 {
		return nil
	}
	err := want.backend.withRuntime(ctx, t.ref(), func(runtime sdk.Runtime) error {
		return runtime.SetSecrets(ctx, sdk.SetSecretsRequest{Secrets: want.declared.Secrets})
	})
	if err != nil {
		return fmt.Errorf("passing on its secrets: %w", err)
	}
	return nil
}

// withSecrets gives a sandbox that has restarted its secrets again, if it asks.
func (s *Sandbox) withSecrets(ctx context.Context, call func(sdk.Runtime) error) error {
	return s.Files(ctx, func(runtime sdk.Runtime) error {
		if err := call(runtime); sdk.CodeOf(err) != sdk.CodeNoSecret {
			return err
		}
		secrets, err := s.readSecrets(ctx)
		if err != nil {
			return err
		}
		if err := runtime.SetSecrets(ctx, sdk.SetSecretsRequest{Secrets: secrets}); err != nil {
			return err
		}
		return call(runtime)
	})
}

// readSecrets reads the sandbox's secrets from the configuration again, since
// state has only their names.
func (s *Sandbox) readSecrets(ctx context.Context) (map[string]string, error) {
	names := slices.Sorted(maps.Keys(s.record.Spec.Secrets))
	missing := func(why error) error {
		return append(diag.Errorf(sdk.CodeInvalid, s.record.Address.String()+" needs its secrets again",
			"Secrets are not stored, so after a restart sbx reads %s from the configuration, with the variables that `sbx apply` takes.", strings.Join(names, ", ")),
			diag.From(why)...)
	}
	cfg, _, err := s.project.configWithFacts(ctx)
	if err != nil {
		return nil, missing(err)
	}
	declared, problems := cfg.Evaluate(ctx, s.record.Address)
	if problems.HasErrors() {
		return nil, missing(problems)
	}
	store, err := s.project.engine.store(ctx)
	if err != nil {
		return nil, err
	}
	digests, err := digestSecrets(store, declared.Secrets)
	if err != nil {
		return nil, err
	}
	secrets := map[string]string{}
	for _, name := range names {
		value, ok := declared.Secrets[name]
		if !ok || value == model.Unknown {
			return nil, missing(fmt.Errorf("%s is no longer in the configuration; run `sbx apply`", name))
		}
		// A forgotten variable may have a default, and no plan would show the swap.
		if digests[name] != s.record.Spec.Secrets[name] {
			return nil, missing(sdk.Errorf(sdk.CodeInvalid, "%s does not have the value that was applied; give that one, or change it with `sbx apply`", name))
		}
		secrets[name] = value
	}
	return secrets, nil
}

// heldSecrets returns the values of the sandbox's and its setup's secrets, if the
// configuration still gives the ones that it was last given.
func (s *Sandbox) heldSecrets(ctx context.Context) (values []string, known bool) {
	if len(s.record.Spec.Secrets)+len(s.record.SetupSecrets) == 0 {
		return nil, true
	}
	store, err := s.project.engine.store(ctx)
	if err != nil || s.record.Instance != s.project.instance {
		return nil, false
	}
	if _, err := s.readSecrets(ctx); err != nil {
		return nil, false
	}
	cfg, _ := s.project.config(ctx) // readSecrets has just read and evaluated it
	declared, _ := cfg.Evaluate(ctx, s.record.Address)
	digests, err := setupDigests(store, declared)
	return secretValues(declared), err == nil && slices.Equal(digests, s.record.SetupSecrets)
}
