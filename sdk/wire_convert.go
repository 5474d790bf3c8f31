package sdk

import (
	"io/fs"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// Each pair of functions here takes one type to the wire and back.

func mapSlice[From, To any](items []From, convert func(From) To) []To {
	if len(items) == 0 {
		return nil
	}
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func mapValues[From, To any](items map[string]From, convert func(From) To) map[string]To {
	if len(items) == 0 {
		return nil
	}
	converted := make(map[string]To, len(items))
	for key, item := range items {
		converted[key] = convert(item)
	}
	return converted
}

func timeToWire(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

func timeFromWire(millis int64) time.Time {
	if millis == 0 {
		return time.Time{}
	}
	return time.UnixMilli(millis)
}

func settingsToWire(s Settings) *pb.Settings {
	if s == nil {
		return nil
	}
	values := make(map[string][]byte, len(s))
	for name, value := range s {
		values[name] = value
	}
	return &pb.Settings{Values: values}
}

func settingsFromWire(m *pb.Settings) Settings {
	if m == nil {
		return nil
	}
	settings := make(Settings, len(m.GetValues()))
	for name, value := range m.GetValues() {
		settings[name] = value
	}
	return settings
}

func attributeToWire(a Attribute) *pb.Attribute {
	return &pb.Attribute{
		Name: a.Name, Type: string(a.Type), Description: a.Description,
		Required: a.Required, Replaces: a.Replaces, Sensitive: a.Sensitive, Confined: a.Confined,
		OneOf: a.OneOf, Attributes: mapSlice(a.Attributes, attributeToWire),
	}
}

func attributeFromWire(m *pb.Attribute) Attribute {
	return Attribute{
		Name: m.GetName(), Type: Type(m.GetType()), Description: m.GetDescription(),
		Required: m.GetRequired(), Replaces: m.GetReplaces(), Sensitive: m.GetSensitive(), Confined: m.GetConfined(),
		OneOf: m.GetOneOf(), Attributes: mapSlice(m.GetAttributes(), attributeFromWire),
	}
}

func hostToWire(h Host) *pb.ProbeResponse {
	capabilities := make(map[string]*pb.Support, len(h.Capabilities))
	for name, s := range h.Capabilities {
		capabilities[string(name)] = &pb.Support{Available: s.Available, Detail: s.Detail, Fix: s.Fix}
	}
	return &pb.ProbeResponse{
		Scope: h.Scope, Summary: h.Summary, DefaultLevel: string(h.DefaultLevel),
		Capabilities: capabilities, Suggested: settingsToWire(h.Suggested), ScopeIsCredential: h.ScopeIsCredential,
		ExportDir: h.Exports.Dir, ExportPlatform: h.Exports.Platform,
	}
}

func hostFromWire(m *pb.ProbeResponse) Host {
	capabilities := make(map[Capability]Support, len(m.GetCapabilities()))
	for name, s := range m.GetCapabilities() {
		capabilities[Capability(name)] = Support{Available: s.GetAvailable(), Detail: s.GetDetail(), Fix: s.GetFix()}
	}
	return Host{
		Scope: m.GetScope(), Summary: m.GetSummary(), DefaultLevel: Level(m.GetDefaultLevel()),
		Capabilities: capabilities, Suggested: settingsFromWire(m.GetSuggested()), ScopeIsCredential: m.GetScopeIsCredential(),
		Exports: Exports{Dir: m.GetExportDir(), Platform: m.GetExportPlatform()},
	}
}

func refToWire(backend uint32, r Ref) *pb.Target {
	return &pb.Target{Backend: backend, Id: r.ID, Owner: r.Owner, BackendId: r.BackendID, Notes: r.Notes}
}

func refFromWire(m *pb.Target) Ref {
	return Ref{ID: m.GetId(), Owner: m.GetOwner(), BackendID: m.GetBackendId(), Notes: m.GetNotes()}
}

func convertPorts[To, From uint16 | uint32](numbers map[string]From) map[string]To {
	if len(numbers) == 0 {
		return nil
	}
	converted := make(map[string]To, len(numbers))
	for name, number := range numbers {
		converted[name] = To(number)
	}
	return converted
}

func specToWire(s Spec) *pb.Spec {
	p := s.Policy
	m := &pb.Spec{
		Ports: mapSlice(s.Ports, func(p Port) *pb.Port {
			return &pb.Port{Name: p.Name, Port: uint32(p.Port), HostPort: uint32(p.HostPort), LinksOnly: p.LinksOnly, HostIp: p.HostIP, Udp: p.UDP}
		}),
		Links: mapSlice(s.Links, func(l Link) *pb.Link {
			return &pb.Link{Name: l.Name, Port: uint32(l.Port), Sandbox: l.Sandbox, To: l.To, Address: l.Address}
		}),
		Names:    mapSlice(s.Names, func(n Name) *pb.Name { return &pb.Name{Name: n.Name, Address: n.Address} }),
		Caches:   mapSlice(s.Caches, func(c Cache) *pb.Cache { return &pb.Cache{Key: c.Key, Path: c.Path} }),
		TtlNanos: int64(s.Lifetime.TTL), KeepAliveNanos: int64(s.Lifetime.KeepAlive),
		Settings: settingsToWire(s.Settings), WorkspacePath: s.WorkspacePath,
		Policy: &pb.Policy{
			Level:   string(p.Level),
			Network: &pb.Network{Mode: string(p.Network.Mode), Allow: p.Network.Allow, Deny: p.Network.Deny, Authorities: p.Network.Authorities},
			Limits:  &pb.Limits{Cpu: p.Limits.CPU, Memory: p.Limits.Memory, Pids: p.Limits.PIDs},
		},
	}
	if s.Mount != nil {
		m.Mount = &pb.Mount{Source: s.Mount.Source, Guards: mapSlice(s.Mount.Guards, func(g Guard) *pb.Guard {
			return &pb.Guard{Path: g.Path, Kind: string(g.Kind), Identity: g.Identity}
		})}
	}
	return m
}

func specFromWire(m *pb.Spec) Spec {
	p := m.GetPolicy()
	s := Spec{
		Ports: mapSlice(m.GetPorts(), func(p *pb.Port) Port {
			return Port{Name: p.GetName(), Port: uint16(p.GetPort()), HostPort: uint16(p.GetHostPort()), LinksOnly: p.GetLinksOnly(), HostIP: p.GetHostIp(), UDP: p.GetUdp()}
		}),
		Links: mapSlice(m.GetLinks(), func(l *pb.Link) Link {
			return Link{Name: l.GetName(), Port: uint16(l.GetPort()), Sandbox: l.GetSandbox(), To: l.GetTo(), Address: l.GetAddress()}
		}),
		Names:    mapSlice(m.GetNames(), func(n *pb.Name) Name { return Name{Name: n.GetName(), Address: n.GetAddress()} }),
		Caches:   mapSlice(m.GetCaches(), func(c *pb.Cache) Cache { return Cache{Key: c.GetKey(), Path: c.GetPath()} }),
		Lifetime: Lifetime{TTL: time.Duration(m.GetTtlNanos()), KeepAlive: time.Duration(m.GetKeepAliveNanos())},
		Settings: settingsFromWire(m.GetSettings()), WorkspacePath: m.GetWorkspacePath(),
		Policy: Policy{
			Level: Level(p.GetLevel()),
			Network: Network{
				Mode: NetworkMode(p.GetNetwork().GetMode()), Allow: p.GetNetwork().GetAllow(), Deny: p.GetNetwork().GetDeny(),
				Authorities: p.GetNetwork().GetAuthorities(),
			},
			Limits: Limits{CPU: p.GetLimits().GetCpu(), Memory: p.GetLimits().GetMemory(), PIDs: p.GetLimits().GetPids()},
		},
	}
	if mount := m.GetMount(); mount != nil {
		s.Mount = &Mount{Source: mount.GetSource(), Guards: mapSlice(mount.GetGuards(), func(g *pb.Guard) Guard {
			return Guard{Path: g.GetPath(), Kind: GuardKind(g.GetKind()), Identity: g.GetIdentity()}
		})}
	}
	return s
}

func sandboxToWire(s Sandbox) *pb.Sandbox {
	return &pb.Sandbox{
		Id: s.ID, BackendId: s.BackendID, Name: s.Name, Status: string(s.Status), Cause: string(s.Cause), Detail: s.Detail, Impaired: s.Impaired,
		WorkspacePath: s.WorkspacePath, HostPath: s.HostPath, Fingerprints: s.Fingerprints,
		CreatedAtMillis: timeToWire(s.CreatedAt), ExpiresAtMillis: timeToWire(s.ExpiresAt), Notes: s.Notes,
		Ports: mapValues(s.Ports, func(e Endpoint) *pb.Endpoint { return &pb.Endpoint{Url: e.URL, Address: e.Address} }),
	}
}

func sandboxFromWire(m *pb.Sandbox) Sandbox {
	return Sandbox{
		ID: m.GetId(), BackendID: m.GetBackendId(), Name: m.GetName(),
		Status: Status(m.GetStatus()), Cause: Cause(m.GetCause()), Detail: m.GetDetail(), Impaired: m.GetImpaired(),
		WorkspacePath: m.GetWorkspacePath(), HostPath: m.GetHostPath(), Fingerprints: m.GetFingerprints(),
		CreatedAt: timeFromWire(m.GetCreatedAtMillis()), ExpiresAt: timeFromWire(m.GetExpiresAtMillis()), Notes: m.GetNotes(),
		Ports: mapValues(m.GetPorts(), func(e *pb.Endpoint) Endpoint { return Endpoint{URL: e.GetUrl(), Address: e.GetAddress()} }),
	}
}

func reviewToWire(r Review) *pb.ReviewResponse {
	return &pb.ReviewResponse{
		Settings: settingsToWire(r.Settings), Fingerprints: r.Fingerprints, ServiceFingerprints: r.ServiceFingerprints,
		Warnings: r.Warnings, Impact: pb.Impact(r.Impact), Reason: r.Reason, OwnPaths: r.OwnPaths, Mounted: r.Mounted,
		Environment: &pb.Environment{System: r.Environment.System, Shell: r.Environment.Shell, Workspace: r.Environment.Workspace},
	}
}

func reviewFromWire(m *pb.ReviewResponse) Review {
	return Review{
		Settings: settingsFromWire(m.GetSettings()), Fingerprints: m.GetFingerprints(), ServiceFingerprints: m.GetServiceFingerprints(),
		Warnings: m.GetWarnings(), Impact: Impact(m.GetImpact()), Reason: m.GetReason(), OwnPaths: m.GetOwnPaths(), Mounted: m.GetMounted(),
		Environment: Environment{System: m.GetEnvironment().GetSystem(), Shell: m.GetEnvironment().GetShell(), Workspace: m.GetEnvironment().GetWorkspace()},
	}
}

func refusalFromWire(m *pb.Refusal) Refusal {
	return Refusal{Time: time.Unix(0, m.GetUnixNanos()), Target: m.GetTarget(), Reason: m.GetReason(), Add: m.GetAdd(), Count: int(m.GetCount())}
}

func windowToWire(w WindowSize) *pb.WindowSize {
	return &pb.WindowSize{Columns: uint32(w.Columns), Rows: uint32(w.Rows)}
}

func windowFromWire(m *pb.WindowSize) WindowSize {
	return WindowSize{Columns: uint16(m.GetColumns()), Rows: uint16(m.GetRows())}
}

func commandToWire(r ExecRequest) *pb.Command {
	m := &pb.Command{
		Argv: r.Argv, Line: r.Line, Dir: r.Dir, User: r.User, Service: r.Service,
		Secrets: r.Secrets, Env: r.Env, Path: r.Path,
		TimeoutNanos: int64(r.Timeout), HasStdin: r.Stdin != nil, MergeOutput: r.MergeOutput,
	}
	if r.Terminal != nil {
		m.Terminal = windowToWire(*r.Terminal)
	}
	return m
}

func commandFromWire(m *pb.Command) ExecRequest {
	r := ExecRequest{
		Argv: m.GetArgv(), Line: m.GetLine(), Dir: m.GetDir(), User: m.GetUser(), Service: m.GetService(),
		Secrets: m.GetSecrets(), Env: m.GetEnv(), Path: m.GetPath(),
		Timeout: time.Duration(m.GetTimeoutNanos()), MergeOutput: m.GetMergeOutput(),
	}
	if m.GetTerminal() != nil {
		r.Terminal = new(windowFromWire(m.GetTerminal()))
	}
	return r
}

func fileInfoToWire(f FileInfo) *pb.FileInfo {
	m := &pb.FileInfo{
		Name: f.Name, Permissions: uint32(f.Mode.Perm()), Size: f.Size, LinkTarget: f.LinkTarget, Stamp: f.Stamp,
		ModifiedSeconds: f.ModTime.Unix(), ModifiedNanos: int32(f.ModTime.Nanosecond()),
	}
	switch {
	case f.Mode.IsRegular():
		m.Kind = pb.FileKind_FILE_KIND_REGULAR
	case f.Mode.IsDir():
		m.Kind = pb.FileKind_FILE_KIND_FOLDER
	case f.Mode&fs.ModeSymlink != 0:
		m.Kind = pb.FileKind_FILE_KIND_LINK
	}
	return m
}

func fileInfoFromWire(m *pb.FileInfo) FileInfo {
	f := FileInfo{
		Name: m.GetName(), Mode: fs.FileMode(m.GetPermissions()).Perm(), Size: m.GetSize(), LinkTarget: m.GetLinkTarget(),
		ModTime: time.Unix(m.GetModifiedSeconds(), int64(m.GetModifiedNanos())),
	}
	switch m.GetKind() {
	case pb.FileKind_FILE_KIND_REGULAR:
		f.Stamp = m.GetStamp()
	case pb.FileKind_FILE_KIND_FOLDER:
		f.Mode |= fs.ModeDir
	case pb.FileKind_FILE_KIND_LINK:
		f.Mode |= fs.ModeSymlink
	default:
		f.Mode |= fs.ModeIrregular
	}
	return f
}
