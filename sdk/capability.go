package sdk

// Host is what a probe found.
type Host struct {
	// Scope identifies where the sandboxes live: a machine, an engine, a
	// cluster or an account. It is stored, so it is stable and holds no
	// secret. sbx trusts "not found" only from the scope that made a sandbox.
	Scope string

	// ScopeIsCredential is for a service that does not say whose account a key
	// opens, so that Scope changes with the key. sbx then takes two scopes for one
	// place once either lists a sandbox or snapshot that the other made.
	ScopeIsCredential bool

	// Summary describes the place for people, such as an engine's version.
	Summary string

	// DefaultLevel applies to a policy that names none.
	DefaultLevel Level

	// Capabilities that are left out are unavailable.
	Capabilities map[Capability]Support

	// OpenSharesLoopback says that under [NetworkOpen] a sandbox's loopback is
	// that of sbx's machine. Only the plugin's own gateway reads it.
	OpenSharesLoopback bool

	// Remote says that its sandboxes run on while sbx's machine sleeps. Only the
	// plugin's own SDK reads it, for [LeaseRequest.Grace].
	Remote bool

	// Suggested holds sandbox settings that suit this host, for `sbx init`.
	Suggested Settings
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

	CapTTL       Capability = "lifecycle.ttl"
	CapKeepAlive Capability = "lifecycle.keep_alive"

	CapMount    Capability = "workspace.mount" // it takes a [Mount]
	CapStop     Capability = "stop"            // it is a [Stopper]
	CapUpdate   Capability = "update"          // it is an [Updater]
	CapTerminal Capability = "exec.terminal"   // commands can have a terminal
	CapUser     Capability = "exec.user"       // commands can run as another user
	CapKillTree Capability = "exec.kill_tree"  // a kill reaches daemonised children too

	CapStoppedFiles Capability = "files.stopped" // it is a [FileKeeper]

	CapPorts         Capability = "port"          // it takes a [Port]
	CapLinks         Capability = "link"          // it can be either end of a [Link]
	CapDial          Capability = "forward"       // its Runtime can Dial
	CapServices      Capability = "service"       // it runs services as processes, and can Dial
	CapServiceImages Capability = "service.image" // and as containers
	CapCaches        Capability = "cache"         // it takes a [Cache], and is a [CacheKeeper]

	// CapServiceIsolation says that services with images and commands cannot see
	// each other's processes, nor through those their variables and files.
	CapServiceIsolation Capability = "service.isolation"

	CapSnapshot        Capability = "snapshot"         // it is a [Snapshotter]
	CapSnapshotSecrets Capability = "snapshot.secrets" // which leaves out memory, and so a sandbox's secrets

	CapInterpreter Capability = "code.interpreter" // its Runtime is an [Interpreter]
)

// Capabilities lists every capability, in the order that people read them.
func Capabilities() []Capability {
	return []Capability{
		CapLevelReadOnly, CapLevelWorkspaceWrite, CapLevelFull,
		CapNetworkNone, CapNetworkAllowlist, CapNetworkOpen,
		CapLimitCPU, CapLimitMemory, CapLimitPIDs,
		CapTTL, CapKeepAlive,
		CapPorts, CapLinks, CapDial, CapServices, CapServiceImages, CapServiceIsolation, CapCaches,
		CapSnapshot, CapSnapshotSecrets,
		CapMount, CapStop, CapStoppedFiles, CapUpdate, CapTerminal, CapUser, CapKillTree, CapInterpreter,
	}
}

// Support is a backend's answer about one capability.
type Support struct {
	Available bool

	// Detail names the mechanism if it is available, and the reason if not.
	Detail string

	// Fix says what would make it available, if anything would.
	Fix string

	byGateway bool
}

// Supported declares a capability, with what provides or enforces it.
func Supported(mechanism string) Support {
	return Support{Available: true, Detail: mechanism}
}

// SupportedByGateway declares [CapNetworkAllowlist] for a backend that has
// [CapNetworkNone], with a loopback of the sandbox's own, and whose Runtime
// comes from [DialGuest]. The SDK does the rest: the backend is asked for
// [NetworkNone], and a gateway outside carries what the rules allow.
//
// It also declares [CapPorts] and [CapLinks], for any backend whose Runtime
// comes from [DialGuest]. Its specs then have neither ports nor links.
func SupportedByGateway() Support {
	return Support{Available: true, Detail: "no route but a proxy outside the sandbox", byGateway: true}
}

// Unsupported declines a capability. The fix may be empty.
func Unsupported(reason, fix string) Support {
	return Support{Detail: reason, Fix: fix}
}

// Support returns the answer about c, with a reason even if there was none.
func (h Host) Support(c Capability) Support {
	if support, ok := h.Capabilities[c]; ok {
		return support
	}
	return Unsupported("this backend does not offer it", "")
}

// Require returns a [CodeUnsupported] error for the first capability that is
// unavailable, with the reason and the way out.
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
