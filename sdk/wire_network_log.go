package sdk

import (
	"context"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// maxRefusals is how many of the log's entries Refusals returns.
const maxRefusals = 50

// networkLog reads the gateway's log, and judges it by the sandbox's current rules.
func (b *servedBackend) networkLog(ctx context.Context, ref Ref) (*pb.NetworkLogResponse, error) {
	folder, record, err := b.gatewayRecord(ref)
	if record == nil {
		return &pb.NetworkLogResponse{}, err
	}
	rules, err := record.Rules()
	if err != nil {
		return nil, err
	}
	folder.Flush(ctx)
	log, err := folder.Log()
	return &pb.NetworkLogResponse{Dropped: int64(log.Dropped), Entries: mapSlice(log.Entries, func(e gateway.Entry) *pb.NetworkEntry {
		verdict := e.Judge(rules)
		if !record.Allowlist {
			verdict.Outdated, verdict.Add = true, nil
		}
		return &pb.NetworkEntry{
			Kind: string(e.Kind), Target: e.Target, UnixNanos: e.Time.UnixNano(), Count: int64(e.Count),
			Refused: e.Refused(), Outdated: verdict.Outdated, Reason: verdict.Reason, Add: verdict.Add, Cover: verdict.Cover,
		}
	})}, err
}

func (s *pluginServer) NetworkLog(ctx context.Context, m *pb.Target) (*pb.NetworkLogResponse, error) {
	b, ref, err := s.target(m)
	if err != nil {
		return nil, err
	}
	if err := b.require(ctx, CapNetworkLog); err != nil {
		return nil, err
	}
	return b.networkLog(ctx, ref)
}

func (s *pluginServer) Refusals(ctx context.Context, m *pb.Target) (*pb.RefusalsResponse, error) {
	b, ref, err := s.target(m)
	if err != nil {
		return nil, err
	}
	log, err := b.networkLog(ctx, ref)
	var refusals []*pb.Refusal
	for _, e := range log.GetEntries() {
		if e.GetRefused() && !e.GetOutdated() {
			refusals = append(refusals, &pb.Refusal{UnixNanos: e.GetUnixNanos(), Target: e.GetTarget(), Reason: e.GetReason(), Add: e.GetAdd(), Count: e.GetCount()})
		}
	}
	return &pb.RefusalsResponse{Refusals: refusals[max(0, len(refusals)-maxRefusals):]}, err
}

func (b *backendClient) NetworkLog(ctx context.Context, ref Ref) (NetworkLog, error) {
	m, err := b.client.plugin.NetworkLog(ctx, refToWire(b.handle, ref))
	return NetworkLog{Dropped: int(m.GetDropped()), Entries: mapSlice(m.GetEntries(), func(e *pb.NetworkEntry) NetworkEntry {
		return NetworkEntry{
			Kind: NetworkEntryKind(e.GetKind()), Target: e.GetTarget(), Time: time.Unix(0, e.GetUnixNanos()), Count: int(e.GetCount()),
			Refused: e.GetRefused(), Outdated: e.GetOutdated(), Reason: e.GetReason(), Add: e.GetAdd(), Cover: e.GetCover(),
		}
	})}, b.client.broken.fail(ctx, err)
}
