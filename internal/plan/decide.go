package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Desired is a sandbox as declared, with its backend's review and the changes
// in the host's files.
type Desired struct {
	Address  model.Address
	Spec     model.Spec
	Contents Contents

	// StaleServices are those whose inputs a sync would change.
	StaleServices []string

	SetupCache *SetupCache

	Plugin sdk.Description
	Host   sdk.Host
	Review sdk.Review

	// ForceReplace is --replace.
	ForceReplace bool
}

// Decide returns the change that turns have, which may be nil, into want.
func Decide(want Desired, have *model.Observed) Change {
	change := Change{Address: want.Address, Before: have, After: &want.Spec, Contents: want.Contents, SetupCache: want.SetupCache, Warnings: slices.Concat(want.Review.Warnings, wideWarnings(want.Spec))}
	switch {
	case have == nil:
		change.Action = Create
	case have.Status == model.StatusGone && have.Phase.Provisioned():
		change.Action, change.Reason = Create, "it is gone from its backend"
	case have.Status == model.StatusExpired:
		change.Action, change.Reason = Create, "it has expired"
	default:
		change.Attributes = compare(&have.Spec, want)
		change.Action, change.Reason = revise(want, have, change.Attributes)
		change.Restarts = change.Action == Update && have.Status == model.StatusRunning && want.restarts()
	}
	if change.Action == Update {
		change.Warnings = slices.Concat(change.Warnings, serviceWarnings(have, want))
	}
	if change.Action == Create {
		change.Attributes = compare(nil, want)
	}
	if change.Action != None {
		change.Enforcement = enforcement(want.Spec, want.Host)
	}
	return change
}

// Twins reports whether a new sandbox is declared just as an old one was, as far as is known before apply.
func Twins(want Desired, had model.Spec) bool {
	return !slices.ContainsFunc(compare(&had, want), func(a Attribute) bool { return !a.Unknown && a.Path != "depends_on" })
}

// restarts reports whether an update ends the processes. Unsealing a read-only workspace does.
func (d Desired) restarts() bool {
	return d.Review.Impact == sdk.ImpactRestart || d.Unseals()
}

// Unseals reports whether an update has to make the workspace writable for a while.
func (d Desired) Unseals() bool {
	return d.Contents.Differs && d.Spec.Policy.Level == sdk.LevelReadOnly
}

// Remove returns the change that deletes have.
func Remove(have *model.Observed, reason string) Change {
	return Change{Address: have.Address, Action: Delete, Reason: reason, Before: have}
}

// revise picks the least disruptive action that brings an existing sandbox up to date.
func revise(want Desired, have *model.Observed, differences []Attribute) (Action, string) {
	if reason := replaceReason(want, have); reason != "" {
		return Replace, reason
	}
	if slices.ContainsFunc(differences, func(a Attribute) bool { return a.ForcesReplacement }) {
		return Replace, ""
	}
	if setting := changedFingerprint(want.Review.Fingerprints, have.Fingerprints); setting != "" {
		return Replace, fmt.Sprintf("what config.%s refers to has changed", setting)
	}
	if want.Review.Impact == sdk.ImpactReplace {
		return Replace, "its backend cannot make this change in place: " + want.Review.Reason
	}

	if want.Unseals() && !want.Host.Support(sdk.CapUpdate).Available {
		return Replace, "its workspace is read-only, and its backend cannot open it for new files"
	}

	var reason string
	switch {
	case have.Phase == model.PhaseUpdating:
		return Update, withDetail("an earlier update did not finish", have.Failure)
	case have.Status == model.StatusStopped:
		reason = withDetail("it has stopped", have.Detail)
	case have.Impaired != "":
		reason = have.Impaired
	}
	switch {
	case len(differences) == 0 && reason == "" && want.Contents == (Contents{History: true, Differs: true}):
		return Update, "how the host's git checks its files out has changed"
	case len(differences) > 0 || want.Contents.Differs:
		return Update, reason
	case !slices.Equal(have.Spec.Workspace.Guards, want.Spec.Workspace.Guards):
		return Update, "a guarded file of its mounted workspace was replaced on the host, and must be guarded again"
	case reason != "":
		return Start, reason
	default:
		return None, ""
	}
}

// replaceReason says why a sandbox must be replaced whatever its attributes.
func replaceReason(want Desired, have *model.Observed) string {
	switch {
	case have.Phase == model.PhaseCreating:
		return "its creation did not finish"
	case have.Phase == model.PhaseFailed:
		return withDetail("its creation failed", have.Failure)
	case have.Phase == model.PhaseDestroying:
		return "an earlier destroy did not finish"
	case want.ForceReplace:
		return "--replace asked for it"
	case have.Status == model.StatusFailed:
		return withDetail("it has failed", have.Detail)
	case have.Status == model.StatusStopped && !want.Host.Support(sdk.CapStop).Available:
		return "it has stopped, and its backend cannot start it again"
	case have.Spec.Backend.Name == want.Spec.Backend.Name && have.Scope != want.Host.Scope:
		return "its backend's settings now point to another place"
	default:
		return ""
	}
}

// changedFingerprint names a setting whose content, such as the image behind a tag, has
// changed since the sandbox was created. A fingerprint that either side lacks is ignored.
func changedFingerprint(now, then map[string]string) string {
	for _, setting := range slices.Sorted(maps.Keys(now)) {
		if then[setting] != "" && now[setting] != then[setting] {
			return setting
		}
	}
	return ""
}

func withDetail(reason, detail string) string {
	if detail == "" {
		return reason
	}
	return reason + ": " + strings.TrimSpace(detail)
}

// Current picks, from the records of one address, the one that a plan should
// keep: the newest of those that are provisioned. The others are left over.
func Current(records []*model.Observed) (current *model.Observed, leftOver []*model.Observed) {
	if len(records) == 0 {
		return nil, nil
	}
	sorted := slices.SortedFunc(slices.Values(records), func(a, b *model.Observed) int {
		switch {
		case a.Phase.Provisioned() == b.Phase.Provisioned():
			return b.CreatedAt.Compare(a.CreatedAt)
		case a.Phase.Provisioned():
			return -1
		default:
			return 1
		}
	})
	return sorted[0], sorted[1:]
}

// Renewed returns a create or replace with the spec that the new sandbox will
// get, which is known only once it is decided that the old one is destroyed.
func (c Change) Renewed(want Desired) Change {
	fresh := Decide(want, nil)
	fresh.Action, fresh.Reason, fresh.Before = c.Action, c.Reason, c.Before
	if c.Action == Replace {
		fresh.Attributes = compare(&c.Before.Spec, want)
	}
	return fresh
}
