package sdk

import (
	"context"
	"fmt"

	"github.com/sbx-provisioner/sbx/sdk/internal/credential"
	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
)

func (b *servedBackend) setCredentials(ctx context.Context, req SetCredentialsRequest) (authorities string, err error) {
	bindings, values := []credential.Binding{}, map[string]string{}
	for _, c := range req.Credentials {
		bindings, values[c.Name] = append(bindings, c.forGateway(c.Placeholder)), c.Value
	}
	if err := new(credential.Set).Replace(bindings, values); err != nil {
		return "", Errorf(CodeInvalid, "%w", err)
	}
	if err := b.require(ctx, CapCredentials); err != nil {
		return "", err
	}
	if keeper, ok := b.Backend.(CredentialKeeper); ok {
		return keeper.SetCredentials(ctx, req)
	}

	lock, record, err := b.lockGateway(ctx, req.Ref, false)
	if lock != nil {
		defer lock.Release()
	}
	switch {
	case err != nil, record == nil && len(bindings) == 0:
		return "", err
	case len(bindings) == 0:
	case !record.Active() || !record.Allowlist:
		return "", Errorf(CodeInvalid, "a credential needs an allowlist, and sandbox %s has none", req.Ref.ID)
	default:
		if authorities, err = lock.Authority(); err != nil {
			return "", err
		}
	}
	if err := lock.SaveBindings(bindings); err != nil || !record.Active() {
		return "", err
	}
	if lock.SendValues(ctx, values) == nil {
		return authorities, nil
	}
	// That gateway has died, or is of an sbx that had no credentials.
	if err := endGateway(ctx, lock); err != nil {
		return "", err
	}
	if err := b.ensureGateway(ctx, lock, req.Ref); err != nil {
		return "", err
	}
	if err := lock.SendValues(ctx, values); err != nil {
		return "", fmt.Errorf("passing credentials to the sandbox's gateway: %w", err)
	}
	return authorities, nil
}

// checkCredentials fails with [CodeNoSecret] if a command has the placeholder of a lost value.
func checkCredentials(ctx context.Context, folder gateway.Folder, commands []*ExecRequest) error {
	if folder.LostCredentials(ctx) == nil {
		return nil
	}
	// They also seem lost while they are being replaced.
	lock, err := folder.Lock(ctx, false)
	if lock == nil {
		return err
	}
	defer lock.Release()
	for _, lost := range folder.LostCredentials(ctx) {
		for _, req := range commands {
			if req.Env[lost.Name] == lost.Placeholder {
				return Errorf(CodeNoSecret, "the sandbox's gateway has restarted, and lost credential %s", lost.Name)
			}
		}
	}
	return nil
}
