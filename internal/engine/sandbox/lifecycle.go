package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sbx-provisioner/sbx/internal/awake"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/sdk"
)

// These calls need the instance's lock. The record is saved before each call that
// changes the sandbox, so that after a kill the next plan knows what was under way.

// Save writes the record, in the given phase. Unless holds is nil, it also records
// what the workspace holds.
func (s *Sandbox) Save(ctx context.Context, phase model.Phase, holds *engine.Contents) error {
	s.Record.Phase = phase
	return s.Project.Engine.Save(ctx, &s.Record, holds)
}

// Create has the backend make a sandbox whose record has been saved as unsettled.
// It fills in the request's Ref, Name and Throwaway.
func (s *Sandbox) Create(ctx context.Context, req sdk.CreateRequest) error {
	req.Ref, req.Name, req.Throwaway = s.Ref(), s.Record.Name, s.Record.Throwaway
	answer, err := s.Backend.Create(ctx, req)
	if err != nil {
		s.Record.Unsettled = !engine.Refused(err)
		return err
	}
	return s.adopt(answer)
}

// Update has the backend give the sandbox a new spec, and leaves it running. Until
// the caller saves the record again no command can start, since either policy may hold.
func (s *Sandbox) Update(ctx context.Context, spec sdk.Spec) error {
	s.Record.Unsettled = true
	if err := s.Save(ctx, s.Record.Phase, nil); err != nil {
		return err
	}
	answer, err := s.Backend.Update(ctx, sdk.UpdateRequest{Ref: s.Ref(), Spec: spec})
	if err != nil {
		return fmt.Errorf("changing its settings and policy: %w", err)
	}
	return s.adopt(answer)
}

// Start has the backend start the sandbox. It passes on no secrets and starts no
// service; [Sandbox.Resume] does.
func (s *Sandbox) Start(ctx context.Context) error {
	answer, err := s.Backend.Start(ctx, s.Ref())
	if err != nil {
		return err
	}
	return s.adopt(answer)
}

// Stop ends the sandbox's processes, and keeps its files.
func (s *Sandbox) Stop(ctx context.Context) error {
	answer, err := s.Backend.Stop(ctx, s.Ref())
	if err == nil && answer.Notes != "" {
		s.Record.Notes = answer.Notes
	}
	return err
}

// stopAndSave is Stop for a sandbox that stays stopped. Its backend may need its notes to tell that from an expiry.
func (s *Sandbox) stopAndSave(ctx context.Context) error {
	notes := s.Record.Notes
	if err := s.Stop(ctx); err != nil || s.Record.Notes == notes {
		return err
	}
	return s.Save(context.WithoutCancel(ctx), s.Record.Phase, nil)
}

// adopt checks a backend's answer about a running sandbox, and copies it into the record.
func (s *Sandbox) adopt(answer sdk.Sandbox) error {
	if before := s.Record.WorkspacePath; before != "" && answer.WorkspacePath != before {
		return pluginhost.ContractError(s.Backend.Plugin, "moved the workspace from %s to %s, which takes a replacement", before, answer.WorkspacePath)
	}
	s.Record.Unsettled = false
	s.Record.Adopt(answer)
	return nil
}

// Resume starts a sandbox as it was last applied, with its secrets and services.
func (s *Sandbox) Resume(ctx context.Context) error {
	if s.Record.Unsettled {
		return sdk.Errorf(sdk.CodeInvalid, "an update of it did not finish; run `sbx apply`")
	}
	// Read them first, so that the sandbox stays stopped if they are missing.
	var secrets, credentials map[string]string
	spec := s.Record.Spec
	if len(spec.Secrets)+len(spec.Credentials) > 0 {
		now, err := s.Backend.Inspect(ctx, s.Ref())
		if err == nil && (now.Status != sdk.StatusRunning || now.Impaired != "" && len(spec.Credentials) > 0) {
			secrets, credentials, err = s.readSecrets(ctx)
		}
		if err != nil {
			return err
		}
	}
	if ttl := spec.Lifecycle.TTL; ttl > 0 && time.Since(s.Record.CreatedAt) >= ttl {
		return sdk.Errorf(sdk.CodeExpired, "its ttl has passed")
	}
	err := s.Start(ctx)
	if err != nil {
		return err
	}
	if len(secrets) > 0 {
		err = s.explain(ctx, s.SetSecrets(ctx, secrets))
	}
	if err == nil && (credentials != nil || len(spec.Credentials) == 0) { // otherwise it was running, and has them
		err = s.InstallCredentials(ctx, spec.Policy, spec.Credentials, credentials)
	}
	if err == nil {
		err = s.StartServices(ctx)
	}
	return errors.Join(err, s.Save(ctx, s.Record.Phase, nil))
}

// Remove destroys the sandbox, and deletes its record once it is gone. It saves no
// work, and ignores cancellation.
func (s *Sandbox) Remove(ctx context.Context) error {
	ctx, cancel := awake.WithTimeout(context.WithoutCancel(ctx), engine.CleanupTimeout)
	defer cancel()
	if err := s.Backend.Destroy(ctx, sdk.DestroyRequest{Ref: s.Ref(), Unsettled: s.Record.Unsettled, Name: s.Record.Name}); err != nil {
		return err
	}
	if s.Record.Private {
		// No other sandbox can ever have these. What stays is for gc.
		for _, cache := range s.Record.Spec.ServiceCaches() {
			_ = s.Backend.RemoveCache(ctx, sdk.RemoveCacheRequest{Key: cache.Key})
		}
	}
	// The record goes last, so that after a kill it still leads to what is left.
	if err := s.Project.Engine.Baseline(s.Record.ID).Remove(); err != nil {
		return err
	}
	if err := s.store.Delete(ctx, s.Record.ID); err != nil || !s.Record.Spec.Workspace.Mount {
		return err
	}
	return s.Project.Engine.UnwatchMount(ctx, s.Record.Spec.Workspace.Source)
}
