package pluginhost

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// ContractError is the error for a plugin whose answer breaks the SDK's contract.
func ContractError(plugin, format string, args ...any) error {
	return sdk.Errorf(sdk.CodeInternal, "plugin %q %s; this is a fault in the plugin, so please tell its author", plugin, fmt.Sprintf(format, args...))
}

// validated returns a function that checks a call's results, and turns a wrong answer
// into a [ContractError]. validate describes what is wrong, or returns "".
func validated[Answer any](plugin string, validate func(Answer) string) func(Answer, error) (Answer, error) {
	return func(answer Answer, err error) (Answer, error) {
		if err != nil {
			return answer, err
		}
		if fault := validate(answer); fault != "" {
			var none Answer
			return none, ContractError(plugin, "%s", fault)
		}
		return answer, nil
	}
}

func validateDescription(d sdk.Description) string {
	if err := d.Check(); err != nil {
		return "has settings that sbx cannot use: " + err.Error()
	}
	return ""
}

func validateHost(host sdk.Host) string {
	switch {
	case host.Scope == "":
		return "answered a probe without a scope"
	case !slices.Contains([]sdk.Level{sdk.LevelReadOnly, sdk.LevelWorkspaceWrite, sdk.LevelFull}, host.DefaultLevel):
		return fmt.Sprintf("has the unknown default level %q", host.DefaultLevel)
	default:
		return ""
	}
}

func (b *backend) validateReview(ctx context.Context) func(sdk.Review) string {
	return func(review sdk.Review) string {
		if review.Impact < sdk.ImpactNone || review.Impact > sdk.ImpactReplace {
			return fmt.Sprintf("reviewed a change as having the unknown impact %d", review.Impact)
		}
		if len(review.Settings) == 0 {
			return ""
		}
		description, err := b.manager.Describe(ctx, b.plugin)
		for _, name := range slices.Sorted(maps.Keys(review.Settings)) {
			if err == nil && !slices.ContainsFunc(description.SandboxSchema, func(a sdk.Attribute) bool { return a.Name == name }) {
				return fmt.Sprintf("returned the setting %q from a review, which is not in its schema", name)
			}
			if !json.Valid(review.Settings[name]) {
				return fmt.Sprintf("returned the setting %q from a review with a value that is not JSON", name)
			}
		}
		return ""
	}
}

// validatedSandbox is validated for an answer about one sandbox. If statuses are given, it must have one of them.
func (b *backend) validatedSandbox(ref sdk.Ref, statuses ...sdk.Status) func(sdk.Sandbox, error) (sdk.Sandbox, error) {
	return validated(b.plugin, func(sandbox sdk.Sandbox) string {
		switch {
		case sandbox.ID != ref.ID:
			return fmt.Sprintf("was asked about sandbox %s and answered about %q", ref.ID, sandbox.ID)
		case len(statuses) > 0 && !slices.Contains(statuses, sandbox.Status):
			return fmt.Sprintf("reported success with a sandbox that is %q", sandbox.Status)
		case slices.Equal(statuses, []sdk.Status{sdk.StatusRunning}) && !path.IsAbs(sandbox.WorkspacePath):
			return fmt.Sprintf("gave the workspace path %q, which is not absolute", sandbox.WorkspacePath)
		default:
			return validateStatus(sandbox)
		}
	})
}

func validateStatus(sandbox sdk.Sandbox) string {
	if !slices.Contains([]sdk.Status{sdk.StatusRunning, sdk.StatusStopped, sdk.StatusFailed}, sandbox.Status) {
		return fmt.Sprintf("reports the unknown status %q", sandbox.Status)
	}
	return ""
}

func validateListing(sandboxes []sdk.Sandbox) string {
	seen := map[string]bool{"": true}
	for _, sandbox := range sandboxes {
		if seen[sandbox.ID] {
			return fmt.Sprintf("listed the id %q, which is empty or repeated", sandbox.ID)
		}
		if fault := validateStatus(sandbox); fault != "" {
			return fault
		}
		seen[sandbox.ID] = true
	}
	return ""
}

// validateNetworkLog keeps anything but rules out of the HCL that users paste.
func validateNetworkLog(log sdk.NetworkLog) string {
	for _, entry := range log.Entries {
		for _, rule := range slices.Concat(entry.Add, entry.Cover) {
			if sdk.CheckHostRule(rule) != nil {
				return fmt.Sprintf("advised %q, which is not a host rule", rule)
			}
		}
	}
	return ""
}

func validateExit(result sdk.ExecResult) string {
	switch {
	case !slices.Contains([]sdk.ExitReason{sdk.ExitNormal, sdk.ExitSignal, sdk.ExitTimeout}, result.Reason):
		return fmt.Sprintf("ended a command for the unknown reason %q", result.Reason)
	case result.ExitCode == 0 && result.Reason != sdk.ExitNormal:
		return fmt.Sprintf("ended a command with the code %d and the reason %q", result.ExitCode, result.Reason)
	default:
		return ""
	}
}

func validateEntries(entries []sdk.FileInfo) string {
	for _, entry := range entries {
		if name := entry.Name; name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
			return fmt.Sprintf("listed a file with the invalid name %q", name)
		}
	}
	return ""
}
