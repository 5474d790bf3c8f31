// Package envd describes the agent that E2B runs in every sandbox. Its two
// Connect services are in the folders below, where `make generate` turns each
// .proto file into the code beside it.
package envd

// Ports inside a sandbox.
const (
	Port            = 49983
	InterpreterPort = 49999
)

// Headers of a request to a sandbox.
const (
	// HeaderSandboxID and HeaderSandboxPort route a request to a shared host.
	HeaderSandboxID   = "E2b-Sandbox-Id"
	HeaderSandboxPort = "E2b-Sandbox-Port"
	// HeaderAccessToken opens envd, and no other port.
	HeaderAccessToken = "X-Access-Token"
	// HeaderTrafficToken opens the other ports of a sandbox that is not public.
	HeaderTrafficToken = "E2B-Traffic-Access-Token"
	// HeaderKeepalive holds whole seconds. Less than 1 crashes envd.
	HeaderKeepalive = "Keepalive-Ping-Interval"
)
