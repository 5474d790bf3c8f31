package project

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/model"
)

// DeadOutputs says, for each output that has the address of a port which is known to be closed,
// why it is. It asks only the backends of sandboxes whose ports the outputs name.
func (p *Project) DeadOutputs(ctx context.Context, outputs map[string]model.Output) (reasons map[string]string, _ error) {
	records, err := p.Records(ctx)
	naming := map[string][]string{} // the outputs that have each address
	records = slices.DeleteFunc(records, func(record model.Record) bool {
		var named bool
		for _, endpoint := range record.Ports {
			naming[endpoint.Address] = outputsWith(endpoint.Address, outputs)
			named = named || len(naming[endpoint.Address]) > 0
		}
		return !named
	})
	if err != nil || len(records) == 0 {
		return nil, err
	}
	p.RepairGateways(ctx, RestartGateways)
	observed, err := p.Engine.Observe(ctx, records, p.Route)
	reasons = map[string]string{}
	for i, o := range observed {
		for port, endpoint := range records[i].Ports {
			var reason string
			switch {
			case o.Status == model.StatusUnreachable || o.Kept():
				continue
			case o.Status != model.StatusRunning:
				reason = fmt.Sprintf("%s is %s", o.Address, o.Status)
			case o.Ports[port] != endpoint:
				reason = fmt.Sprintf("port %q of %s was opened elsewhere, and is not at that address here", port, o.Address)
			default:
				continue
			}
			for _, name := range naming[endpoint.Address] {
				reasons[name] = reason
			}
		}
	}
	return reasons, err
}

func outputsWith(address string, outputs map[string]model.Output) (names []string) {
	pattern := regexp.MustCompile(regexp.QuoteMeta(address) + `\b`)
	for name, output := range outputs {
		if address != "" && pattern.Match(output.Value) {
			names = append(names, name)
		}
	}
	return names
}
