package provision

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/sdk"
)

// A move changes only records, since backends know a sandbox by its id. A plan is made as if every
// move had happened, and its apply begins by making them all in one transaction. So a kill leaves
// all of them or none, and no plan, however narrow, makes a twin of a sandbox that is still to move.

// Move is a sandbox that gets another address.
type Move struct {
	ID   string        `json:"id"`
	From model.Address `json:"from"`
	To   model.Address `json:"to"`
}

// planMoves returns the records as the moved blocks leave them.
func (pl *planner) planMoves(ctx context.Context) ([]model.Record, error) {
	if !pl.cfg.HasMoves() {
		return pl.Records, nil
	}
	records := slices.Clone(pl.Records)
	origins := map[model.Address]model.Address{}
	blocks := map[string][]string{} // where the members of each are now
	for i := range records {
		record := &records[i]
		from, to := record.Address, pl.cfg.Destination(record.Address)
		if other, taken := origins[to]; taken && other != from {
			return nil, diag.About(to, diag.CodeConflict, "Two sandboxes would be "+to.String(),
				"%s and %s both exist, and the moved blocks give them one address. Correct those, or destroy one with `%s`.",
				other, from, diag.CommandLine("destroy", "--target", from.Dotted()))
		}
		if origins[to] = from; !slices.Contains(blocks[from.Block], to.Block) {
			blocks[from.Block] = append(blocks[from.Block], to.Block)
		}
		if to != from {
			pl.readdress(ctx, record, to)
			pl.Moves = append(pl.Moves, Move{record.ID, from, to})
		}
	}
	for i := range records {
		var dependsOn []string
		for _, block := range records[i].Spec.DependsOn {
			if len(blocks[block]) == 0 {
				blocks[block] = []string{pl.cfg.Destination(model.Address{Block: block}).Block}
			}
			dependsOn = append(dependsOn, blocks[block]...)
		}
		if len(pl.Moves) > 0 {
			records[i].Spec.DependsOn = slices.Compact(slices.Sorted(slices.Values(dependsOn)))
		}
		if old := pl.Records[i]; old.Address != records[i].Address || !slices.Equal(old.Spec.DependsOn, records[i].Spec.DependsOn) {
			pl.rewritten = append(pl.rewritten, records[i])
		}
	}
	pl.Counts.Move = len(pl.Moves)
	return records, nil
}

// readdress gives a record its new address.
func (p *Plan) readdress(ctx context.Context, record *model.Record, to model.Address) {
	record.Address = to
	if declared, problems := p.resolver.cfg.Evaluate(ctx, to); !problems.HasErrors() { // planning it reports them
		followBackend(&record.Spec.Backend, declared.Spec.Backend)
	}
}

// followBackend renames a backend whose block has moved with the sandbox, since another name would replace that.
func followBackend(recorded *model.Backend, declared model.Backend) {
	if recorded.Plugin == declared.Plugin && path.Base(recorded.Name) == path.Base(declared.Name) {
		recorded.Name = declared.Name
	}
}

// move gives the records, their snapshots and their services' caches the new addresses.
func (a *applier) move(ctx context.Context) error {
	if a.kind == removal {
		return nil
	}
	holders := a.holdersToStore()
	if len(a.Moves) == 0 && holders == nil {
		return nil
	}
	if err := a.store.CheckLocks(ctx); err != nil {
		return err
	}
	all, err := a.project.Snapshots(ctx)
	if err != nil {
		return err
	}
	var snapshots []model.Snapshot
	for _, snapshot := range all {
		if to := a.resolver.cfg.Destination(snapshot.Of.Address); to != snapshot.Of.Address && snapshot.Of.Instance == a.project.Instance {
			a.readdress(ctx, &snapshot.Of, to)
			snapshots = append(snapshots, snapshot)
		}
	}
	if err := a.store.Readdress(ctx, a.project.Instance, a.rewritten, snapshots, holders); err != nil {
		return err
	}
	for _, move := range a.Moves {
		a.project.Emit(engine.Event{Type: engine.EventDone, Address: move.To, Action: plan.Move, ID: move.ID, Message: "from " + move.From.String()})
	}
	return nil
}

// suggestMoves points out each sandbox that is destroyed while its twin is created.
func (pl *planner) suggestMoves() {
	const maxComparisons = 10_000
	var gone []*model.Observed
	var fresh []model.Address
	for _, change := range pl.Changes {
		if change.Action == plan.Delete && change.Loses() && !slices.ContainsFunc(pl.Moves, func(m Move) bool { return m.ID == change.Before.ID }) {
			gone = append(gone, change.Before)
		} else if change.Action == plan.Create && change.Before == nil {
			fresh = append(fresh, change.Address)
		}
	}
	twins := map[model.Address]model.Address{}
	comparisons := 0
	// Among members that are alike, those that keep their key belong together.
	for _, sameKey := range []bool{true, false} {
		gone = slices.DeleteFunc(gone, func(have *model.Observed) bool {
			i := slices.IndexFunc(fresh, func(to model.Address) bool {
				if sameKey && !keepsKey(have.Address, to) || have.Address == to {
					return false
				}
				if comparisons++; comparisons > maxComparisons {
					return false
				}
				want, had := pl.desired[to].Desired, have.Spec
				followBackend(&had.Backend, want.Spec.Backend)
				return plan.Twins(want, had)
			})
			if i >= 0 {
				twins[have.Address] = fresh[i]
				fresh = slices.Delete(fresh, i, i+1)
			}
			return i >= 0
		})
	}
	pl.warnOfTwins(twins)
}

func keepsKey(from, to model.Address) bool {
	from.Block = to.Block
	return from == to
}

// warnOfTwins suggests one block for all the members of a block that was only renamed.
func (pl *planner) warnOfTwins(twins map[model.Address]model.Address) {
	renamed := map[string]string{} // "" if its members go different ways
	for from, to := range twins {
		if block, seen := renamed[from.Block]; seen && block != to.Block || !keepsKey(from, to) {
			to.Block = ""
		}
		renamed[from.Block] = to.Block
	}
	var first model.Address
	var text string
	for _, from := range slices.SortedFunc(maps.Keys(twins), model.Address.Compare) {
		to := twins[from]
		first = cmp.Or(first, from)
		if _, declared := pl.dependsOn[from.Block]; !declared && renamed[from.Block] != "" {
			from, to = model.Address{Block: from.Block}, model.Address{Block: to.Block}
		}
		if block := fmt.Sprintf("\n  moved {\n    from = %s\n    to   = %s\n  }", from, to); !strings.HasSuffix(text, block) {
			text += block
		}
	}
	if text != "" {
		text = strings.NewReplacer("${", "$${", "%{", "%%{").Replace(text) // in a key, HCL would take these for templates
		pl.Warnings = append(pl.Warnings, diag.Errorf(sdk.CodeInvalid, "This may be a rename",
			"%s is destroyed, and %s is created just like it. To keep it, with its files, add:%s", first, twins[first], text).AsWarnings()...)
	}
}

// warnOfDeadEnds points out the moves that lead to no declaration, as a misspelt one does.
func (pl *planner) warnOfDeadEnds() {
	for _, move := range pl.Moves {
		if !pl.cfg.Declares(move.To.Block) {
			pl.Warnings = append(pl.Warnings, diag.About(move.From, diag.CodeConflict, "A moved block leads nowhere",
				"It takes %s to %s, which is not declared, so an apply destroys it.", move.From, move.To).AsWarnings()...)
		}
	}
}
