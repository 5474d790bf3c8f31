package project

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/sdk"
)

// OnlyDeclared names the configuration's one sandbox block, for a command that was given no name.
func (p *Project) OnlyDeclared(ctx context.Context) (string, error) {
	cfg, err := p.Config(ctx)
	if err != nil {
		return "", err
	}
	return only(cfg.Blocks())
}

// Only is OnlyDeclared, but also counts the blocks that the instance has sandboxes of. Those
// are enough if the configuration does not load.
func (p *Project) Only(ctx context.Context) (string, error) {
	records, err := p.Records(ctx)
	if err != nil {
		return "", err
	}
	if len(records) == 0 {
		return p.OnlyDeclared(ctx)
	}
	blocks := p.Declared(ctx)
	for _, record := range records {
		blocks = append(blocks, record.Address.Block)
	}
	return only(blocks)
}

func only(blocks []string) (string, error) {
	switch blocks = slices.Compact(slices.Sorted(slices.Values(blocks))); len(blocks) {
	case 0:
		return "", diag.Errorf(sdk.CodeNotFound, "There is no sandbox", `Declare one, as in: sandbox "box" {}`)
	case 1:
		return blocks[0], nil
	default:
		return "", diag.Errorf(sdk.CodeInvalid, "No sandbox was named", "There are several: %s. Put one's name before the command.", diag.SomeOf(blocks))
	}
}
