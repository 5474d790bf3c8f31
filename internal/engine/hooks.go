package engine

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/awake"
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
	ctx, cancel := awake.WithTimeout(context.WithoutCancel(ctx), farewellTimeout+sdk.KillGrace)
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
