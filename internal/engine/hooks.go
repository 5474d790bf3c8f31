package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	readyTimeout = 30 * time.Minute // as for a setup step

	// farewellTimeout is short, since these hooks stand in the way of cleanup.
	farewellTimeout = time.Minute
)

// runHook runs on_error or on_destroy, whose failure is only reported. The
// secrets to mask are read from the configuration unless they are given.
func (s *Sandbox) runHook(ctx context.Context, hook model.Hook, secrets []string) {
	command, declared := s.record.Spec.Hooks[hook]
	if !declared || s.record.Unsettled {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTimeout+killGrace)
	defer cancel()
	name := fmt.Sprintf("hook %q", hook)
	maskable := true
	if secrets == nil {
		secrets, maskable = s.heldSecrets(ctx)
	}
	output := newTranscript(secrets, func(line string) { s.project.notice("%s: %s: %s", s.record.Address, hook, line) })
	if !maskable {
		output = nil
		s.project.notice("%s: the output of %s is not shown, since the secrets to mask in it are not known here.", s.record.Address, name)
	}
	err := s.outOfTurn().runShown(ctx, name, Command{Command: command, Timeout: farewellTimeout}, output)
	if code := sdk.CodeOf(err); err != nil && code != sdk.CodeDied && code != sdk.CodeNotFound && code != sdk.CodeExpired {
		summary, _, _ := strings.Cut(err.Error(), "\n")
		s.project.notice("%s: %s. Carrying on.", s.record.Address, summary)
	}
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
	return secretValues(declared), slices.Equal(setupDigests(store.DigestKey(), declared), s.record.SetupSecrets)
}

func setupDigests(key []byte, declared config.Sandbox) []string {
	var digests []string
	for _, step := range declared.Steps {
		digests = slices.AppendSeq(digests, maps.Values(digestSecrets(key, step.Secrets)))
	}
	slices.Sort(digests)
	return digests
}
