package sdk

// Host is the result of [Backend.Probe]: where a backend runs sandboxes, and what it can do there.
type Host struct {
	// Scope identifies where the sandboxes live: a machine, an engine, a cluster or an
	// account. sbx stores it, so it must be stable and hold no secret. sbx trusts "not
	// found" only from the scope that created the sandbox.
	Scope string

	// ScopeIsCredential is for a service that does not reveal which account an API key
	// belongs to, so that Scope changes when the key does. sbx treats two such scopes as
	// the same once either lists a sandbox or snapshot that the other created.
	ScopeIsCredential bool

	// Summary describes the backend to users, such as by an engine's version.
	Summary string

	// DefaultLevel applies to a policy that names none.
	DefaultLevel Level

	// Capabilities that are left out are unavailable.
	Capabilities map[Capability]Support

	// OpenSharesLoopback means that under [NetworkOpen] a sandbox shares the loopback
	// interface of sbx's machine. The gateway reads it; it is not sent to sbx.
	OpenSharesLoopback bool

	// Remote means that sandboxes keep running while sbx's machine sleeps. It enables
	// [LeaseRequest.Grace], and is not sent to sbx.
	Remote bool

	// Suggested holds sandbox settings that suit this host, for `sbx init`.
	Suggested Settings

	// Exports is zero unless cached setups are to be kept as files, which other machines can use.
	Exports Exports
}

// Capability is something that not every backend can do on every host.
type Capability string

// The capabilities that sbx knows.
const (
	CapLevelReadOnly       Capability = "level.readonly"
	CapLevelWorkspaceWrite Capability = "level.workspace-write"
	CapLevelFull           Capability = "level.full"
	CapNetworkNone         Capability = "network.none"
	CapNetworkAllowlist    Capability = "network.allowlist"
	CapNetworkOpen         Capability = "network.open"
	CapLimitCPU            Capability = "limits.cpu"
	CapLimitMemory         Capability = "limits.memory"
	CapLimitPIDs           Capability = "limits.pids"

	CapNetworkWildcard Capability = "network.wildcard" // an allowlist can have the rule "*"
	CapNetworkLog      Capability = "network.log"      // the backend keeps a [NetworkLog]

	// CapNetworkTransparent means that under an allowlist a program needs no proxy setting: it
	// resolves an allowed name, such as [HostName], and connects.
	CapNetworkTransparent Capability = "network.transparent"

	// CapNetworkReload means that an update of rules, ports or links closes only the
	// connections that it no longer allows.
	CapNetworkReload Capability = "network.reload"

	// CapCredentials means that under an allowlist a sandbox can use a [Credential] that it cannot
	// read. The backend is a [CredentialKeeper], or has a gateway.
	CapCredentials Capability = "network.credentials"

	CapTTL       Capability = "lifecycle.ttl"
	CapKeepAlive Capability = "lifecycle.keep_alive"

	CapMount    Capability = "workspace.mount" // the backend accepts a [Mount]
	CapStop     Capability = "stop"            // the backend is a [Stopper]
	CapUpdate   Capability = "update"          // the backend is an [Updater]
	CapTerminal Capability = "exec.terminal"   // commands can have a terminal
	CapUser     Capability = "exec.user"       // commands can run as another user
	CapKillTree Capability = "exec.kill_tree"  // a kill reaches daemonised children too

	// CapJobTerminal means that a job can have a terminal, which clients join by an [Attachment].
	// It needs [CapTerminal], and a [JobRunner] that does this, as the guest does.
	CapJobTerminal Capability = "job.terminal"

	CapWorkspacePath Capability = "workspace.path" // the backend accepts [Spec.WorkspacePath]

	CapStoppedFiles Capability = "files.stopped" // the backend is a [FileKeeper]

	CapPorts         Capability = "port"          // the backend accepts a [Port]
	CapLinks         Capability = "link"          // a sandbox can be either end of a [Link]
	CapDial          Capability = "forward"       // the Runtime can Dial
	CapServices      Capability = "service"       // services can run as processes, and the Runtime can Dial
	CapServiceImages Capability = "service.image" // services can run as containers
	CapCaches        Capability = "cache"         // the backend accepts a [Cache], and is a [CacheKeeper]

	CapPortLinksOnly Capability = "port.links_only" // the backend accepts [Port.LinksOnly]
	CapPortHostIP    Capability = "port.host_ip"    // the backend accepts [Port.HostIP], and with it [Port.UDP]

	CapLinkSharedPort Capability = "link.shared_port" // the backend accepts [Link.Address]
	CapNames          Capability = "names"            // [Spec.Names] resolve, unless [Review.OwnPaths] is set

	// CapServiceIsolation means that a service with an image and the sandbox's commands
	// cannot see each other's processes, or read variables and files through them.
	CapServiceIsolation Capability = "service.isolation"

	// CapServiceControl means that a service can have a folder, secrets and restarts, that a
	// command can run in it, and that it has a journal. With [CapServiceImages], the backend
	// also reviews [ReviewRequest.Services].
	CapServiceControl Capability = "service.control"

	CapSnapshot        Capability = "snapshot"         // the backend is a [Snapshotter]
	CapSnapshotSecrets Capability = "snapshot.secrets" // snapshots omit memory, so a sandbox that holds secrets can be saved

	// CapSnapshotBase means that creating and destroying a [CreateRequest.ShortLived] copy of a snapshot costs far
	// less than copying its files in. The backend accepts [SnapshotRequest.Base].
	CapSnapshotBase Capability = "snapshot.base"

	CapInterpreter Capability = "code.interpreter" // the Runtime is an [Interpreter]
)

// Capabilities lists every capability, in display order.
func Capabilities() []Capability {
	return []Capability{
		CapLevelReadOnly, CapLevelWorkspaceWrite, CapLevelFull,
		CapNetworkNone, CapNetworkAllowlist, CapNetworkOpen, CapNetworkTransparent, CapNetworkWildcard, CapNetworkLog, CapNetworkReload, CapCredentials,
		CapLimitCPU, CapLimitMemory, CapLimitPIDs,
		CapTTL, CapKeepAlive,
		CapPorts, CapPortLinksOnly, CapPortHostIP, CapLinks, CapLinkSharedPort, CapNames, CapDial, CapServices, CapServiceControl, CapServiceImages, CapServiceIsolation, CapCaches,
		CapSnapshot, CapSnapshotSecrets, CapSnapshotBase,
		CapMount, CapWorkspacePath, CapStop, CapStoppedFiles, CapUpdate, CapTerminal, CapUser, CapKillTree, CapJobTerminal, CapInterpreter,
	}
}

// Support is a backend's answer about one capability.
type Support struct {
	Available bool

	// Detail names the mechanism if it is available, and the reason if not.
	Detail string

	// Fix says what would make it available, if anything would. For one that is available,
	// it names a step that would give a better mechanism.
	Fix string

	byGateway bool
}

// Supported declares a capability as available, and names the mechanism behind it.
func Supported(mechanism string) Support {
	return Support{Available: true, Detail: mechanism}
}

// SupportedByGateway declares [CapNetworkAllowlist] for a backend that has
// [CapNetworkNone], gives each sandbox its own loopback, and whose Runtime is or embeds a
// [GuestClient]. The SDK does the rest: it asks the backend for [NetworkNone], and runs a
// gateway process outside the sandbox that proxies the allowed traffic.
//
// It can also declare [CapPorts] and [CapLinks], for any backend whose Runtime comes
// from [NewGuestClient]. The SDK then removes links, and ports with no HostIP, from the backend's specs.
//
// With links it can declare [CapLinkSharedPort], if the sandbox has a Linux network namespace. See [Redirector].
//
// With the allowlist it can declare [CapNetworkTransparent], if the sandbox has a Linux network
// namespace with no interface but loopback. See [Interceptor].
//
// The SDK adds [CapNetworkWildcard], [CapNetworkLog], [CapNetworkReload], [CapCredentials] and [CapPortLinksOnly] where they follow.
func SupportedByGateway() Support {
	return Support{Available: true, Detail: "no route but a proxy outside the sandbox", byGateway: true}
}

// Unsupported declares a capability as unavailable. The fix may be empty.
func Unsupported(reason, fix string) Support {
	return Support{Detail: reason, Fix: fix}
}

// Support returns the backend's answer for c. An undeclared capability is unavailable.
func (h Host) Support(c Capability) Support {
	if support, ok := h.Capabilities[c]; ok {
		return support
	}
	return Unsupported("this backend does not offer it", "")
}

// Require returns a [CodeUnsupported] error, with the reason and the fix, for the first
// capability that is unavailable.
func (h Host) Require(needs ...Capability) error {
	for _, need := range needs {
		switch support := h.Support(need); {
		case support.Available:
		case support.Fix == "":
			return Errorf(CodeUnsupported, "%s is not available: %s", need, support.Detail)
		default:
			return Errorf(CodeUnsupported, "%s is not available: %s; %s", need, support.Detail, support.Fix)
		}
	}
	return nil
}
