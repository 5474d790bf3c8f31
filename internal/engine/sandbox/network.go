package sandbox

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine/project"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	followInterval = 250 * time.Millisecond

	// maxShownRefusals keeps a flood from burying a command's own output.
	maxShownRefusals = 20
)

// NetworkLog is the log of one sandbox.
type NetworkLog struct {
	sdk.NetworkLog
	Record model.Record
}

// NetworkLogs returns the logs of the sandboxes that a name means, even during their setup.
func NetworkLogs(ctx context.Context, p *project.Project, name string) ([]NetworkLog, error) {
	records, err := p.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	logs := make([]NetworkLog, len(records))
	for i, record := range records {
		s, err := FromRecord(ctx, p, record)
		if err == nil {
			err = s.Backend.Require(ctx, sdk.CapNetworkLog)
		}
		if err == nil {
			logs[i].NetworkLog, err = s.Backend.NetworkLog(ctx, s.Ref())
		}
		if err != nil {
			return nil, diag.Failed("read the network log of", record.Address, err)
		}
		logs[i].Record = record
	}
	return logs, nil
}

// FollowNetworkLogs shows the logs, and then the entries that are new or have a higher
// count, until ctx ends or the name means no sandbox any more.
func FollowNetworkLogs(ctx context.Context, p *project.Project, name string, show func([]NetworkLog) error) error {
	type version struct {
		sandbox, target string
		kind            sdk.NetworkEntryKind
		time            int64
	}
	var shown map[version]bool
	for {
		logs, err := NetworkLogs(ctx, p, name)
		if err != nil {
			if ctx.Err() != nil || shown != nil && sdk.CodeOf(err) == sdk.CodeNotFound {
				return nil
			}
			return err
		}
		current := map[version]bool{}
		for i, log := range logs {
			logs[i].Entries = slices.DeleteFunc(log.Entries, func(e sdk.NetworkEntry) bool {
				v := version{log.Record.ID, e.Target, e.Kind, e.Time.UnixNano()}
				current[v] = true
				return shown[v]
			})
		}
		shown = current
		if err := show(logs); err != nil || sdk.Sleep(ctx, followInterval) != nil {
			return err
		}
	}
}

// NoticeRefusals tells the user what the sandbox's allowlist has refused since a time.
func (s *Sandbox) NoticeRefusals(ctx context.Context, since time.Time) {
	if text := s.DescribeRefusals(ctx, since, "policy", nil); text != "" {
		s.Project.Notice("%s: %s", s.Record.Address, text)
	}
}

// DescribeRefusals says what the sandbox's allowlist has refused since a time, and what
// to add to the policy in the named attribute, with secrets masked. It is empty if there
// is nothing, or if the backend cannot tell.
func (s *Sandbox) DescribeRefusals(ctx context.Context, since time.Time, policy string, secrets []string) string {
	refusals, _ := s.Backend.Refusals(ctx, s.Ref())
	refusals = slices.DeleteFunc(refusals, func(r sdk.Refusal) bool { return r.Time.Before(since) })
	if len(refusals) == 0 {
		return ""
	}
	// A host's name is logged in lower case.
	hider := newTranscript(append(slices.Clone(secrets), lowered(secrets)...), nil)
	lines, add := []string{"Its allowlist refused:"}, []string{}
	for i, r := range refusals {
		if i < maxShownRefusals {
			lines = append(lines, hider.masked(fmt.Sprintf("  %s (%d×): %s", r.Target, r.Count, r.Reason)))
		}
		for _, rule := range r.Add {
			add = append(add, hider.masked(strconv.Quote(rule)))
		}
	}
	if more := len(refusals) - maxShownRefusals; more > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more", more))
	}
	if slices.Sort(add); len(add) > 0 {
		lines = append(lines, fmt.Sprintf("To allow those that you trust, add to network.allow of its %s: %s", policy, strings.Join(slices.Compact(add), ", ")))
	}
	return strings.Join(lines, "\n")
}

func lowered(texts []string) (lower []string) {
	for _, text := range texts {
		lower = append(lower, strings.ToLower(text))
	}
	return lower
}
