package sdk

// Port makes a TCP port of a sandbox's loopback reachable from sbx's machine,
// under any network mode and with no sbx running. Its traffic is no use of the
// sandbox. Changing one disturbs no process, but may cut the connections of all.
type Port struct {
	Name string `json:"name"`
	Port uint16 `json:"port"`

	// HostPort is on the machine's loopback. Zero is a free one, which then
	// stays the same through stops and updates. One that is taken is
	// [CodeInvalid], from Review already.
	HostPort uint16 `json:"host_port,omitempty"`
}

// Endpoint is where a [Port] is reached.
type Endpoint struct {
	URL     string `json:"url"`
	Address string `json:"address"` // host:port
}

// Link carries TCP from a port of a sandbox's loopback to a [Port] of another
// sandbox and to nothing else, under any network mode. The two may be on
// different backends, if both have [CapLinks]. While the other is not running,
// connections are reset.
type Link struct {
	Name string `json:"name"`
	Port uint16 `json:"port"`

	// Sandbox is the other's id, which Review may get empty, and To its port's name.
	Sandbox string `json:"sandbox"`
	To      string `json:"to"`
}

// DialRequest names a port of a sandbox's loopback.
type DialRequest struct {
	Port uint16
}
