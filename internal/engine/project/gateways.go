package project

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sbx-provisioner/sbx/internal/awake"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/pluginhost"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	// gatewayTimeout bounds how long a dead gateway can delay a command that may not need it.
	gatewayTimeout = 10 * time.Second

	// gatewayPause is how long other instances leave a gateway alone that was not restarted.
	gatewayPause = time.Minute
)

// GatewayRepair is what a command does about the gateways of this machine that have died.
type GatewayRepair int

// The repairs. "Other" leaves out the instance's own, which its plan covers.
const (
	IgnoreGateways GatewayRepair = iota
	ReportOtherGateways
	RestartOtherGateways
	RestartGateways
)

// RepairGateways looks for dead gateways in every project of the state. While there are
// none it reads neither state nor a backend. Its failures are only notices.
func (p *Project) RepairGateways(ctx context.Context, repair GatewayRepair) {
	if repair == IgnoreGateways {
		return
	}
	dead := sdk.DeadGateways(p.Engine.Home)
	if len(dead) == 0 {
		return
	}
	ctx, cancel := awake.WithTimeout(pluginhost.WithoutRetries(ctx), gatewayTimeout)
	defer cancel()
	store, err := p.Engine.Store(ctx)
	if err != nil {
		return // a command that needs state says so
	}
	if dead = slices.DeleteFunc(dead, func(d sdk.DeadGateway) bool { return d.Owner != store.Owner() }); len(dead) == 0 {
		return
	}
	records, err := store.All(ctx)
	if err != nil {
		return
	}
	engine.InParallel(len(dead), func(i int) {
		at := slices.IndexFunc(records, func(r model.Record) bool { return r.ID == dead[i].ID })
		if at < 0 {
			_ = dead[i].Dismiss(ctx) // its sandbox was forgotten; if this fails, the next command tries
			return
		}
		if records[at].Unsettled || !records[at].Phase.Usable() {
			return
		}
		if own := records[at].Instance == p.Instance; own && repair != RestartGateways || !own && dead[i].Postponed {
			return
		}
		if err := p.repairGateway(ctx, records[at], dead[i], repair); err != nil {
			p.Engine.Logger.Debug("repairing a gateway", "sandbox", dead[i].ID, "error", errors.Join(err, dead[i].Postpone(gatewayPause)))
		}
	})
}

func (p *Project) repairGateway(ctx context.Context, record model.Record, dead sdk.DeadGateway, repair GatewayRepair) error {
	name, start := record.Address.String(), "`sbx start "+record.Address.Short()+"`"
	if record.Instance != p.Instance {
		name += " in " + record.Folder
		start += " there"
		if record.Key != model.DefaultInstance {
			start += ", with --instance " + record.Key + ","
		}
	}
	b, err := p.Route(ctx, record)
	var sandbox sdk.Sandbox
	if err == nil {
		sandbox, err = b.Inspect(ctx, record.Ref(dead.Owner))
		if sdk.CodeOf(err) == sdk.CodeNotFound || err == nil && sandbox.Status != sdk.StatusRunning {
			return dead.Dismiss(ctx)
		}
	}
	switch {
	case sdk.CodeOf(err) == sdk.CodeUnavailable || ctx.Err() != nil:
		return err // the backend's outage is the news, for those who use it
	case err != nil:
	case sandbox.Impaired == "":
		return nil // another command was faster
	case repair == ReportOtherGateways:
		p.Notice("Warning: the gateway of %s has died. %s restarts it.", name, start)
		return nil
	default:
		if err = b.RestartGateway(ctx, record.Ref(dead.Owner)); sdk.CodeOf(err) == sdk.CodeDied {
			return err // the sandbox was being stopped
		}
	}
	if err != nil {
		p.NoticeOnce("gateway "+record.ID, "Warning: the gateway of %s has ended, and could not be restarted: %v. %s tries again.", name, err, start)
		return err
	}
	p.Notice("The gateway of %s had died, and was restarted.", name)
	return nil
}
