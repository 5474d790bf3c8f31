package config

// This file is the grammar. A setting is decoded where its block is.

// trait is a rule about an attribute. With none, its value is optional, known
// at plan time and not sensitive.
type trait uint16

const (
	required     trait = 1 << iota
	late               // may be known only after apply
	marked             // may hold sensitive values
	hidden             // is a secret, however it is written
	static             // is read as syntax, not evaluated
	seesSelf           // may refer to self
	expands            // is the same for all members, so cannot refer to count or each
	linked             // may hold a port's address on the host
	seesServices       // may refer to the sandbox's services, as service.NAME
	reaches            // gives a sandbox more of the host, so a module from git must be passed it

	secret = marked | hidden
)

// shape is what a type of block may hold.
type shape struct {
	name       string
	label      string // what its one label is, or "" if it takes none
	attributes []attribute
	blocks     []*shape
	dynamic    bool // a dynamic block may make it
	open       bool // holds settings that a plugin's schema describes
}

type attribute struct {
	name   string
	traits trait
}

var topShape = &shape{blocks: []*shape{
	projectShape, variableShape, localsShape, outputShape, backendShape, policyShape, sandboxShape, moduleShape, movedShape,
}}

var (
	projectShape = &shape{name: "project", attributes: []attribute{{"name", 0}}}
	localsShape  = &shape{name: "locals"}
	backendShape = &shape{name: "backend", label: "name", attributes: []attribute{{"plugin", 0}, {"version", 0}, {"sha256", 0}}, open: true}
)

// moduleShape is open to the module's variables.
var moduleShape = &shape{
	name: "module", label: "name", open: true,
	attributes: []attribute{{"source", required | static}, {"count", expands}, {"for_each", expands | late | marked}, {"depends_on", static}},
}

var movedShape = &shape{name: "moved", attributes: []attribute{{"from", required | static}, {"to", required | static}}}

var variableShape = &shape{
	name: "variable", label: "name",
	attributes: []attribute{
		{"type", static}, {"default", static | hidden}, {"description", 0}, {"sensitive", 0}, {"nullable", 0},
	},
	blocks: []*shape{validationShape},
}

var validationShape = &shape{
	name:       "validation",
	attributes: []attribute{{"condition", required | marked}, {"error_message", required | marked}},
}

var outputShape = &shape{
	name: "output", label: "name",
	attributes: []attribute{{"value", required}, {"description", 0}, {"sensitive", 0}, {"depends_on", static}},
}

var policyShape = &shape{
	name: "policy", label: "name",
	attributes: []attribute{{"level", 0}},
	blocks: []*shape{
		{name: "network", attributes: []attribute{{"mode", 0}, {"allow", 0}, {"deny", 0}, {"ca_files", 0}}},
		{name: "exec", attributes: []attribute{{"allow", 0}, {"deny", 0}, {"timeout", 0}, {"output_limit", 0}, {"serialize", 0}}},
		{name: "limits", attributes: []attribute{{"cpu", 0}, {"memory", 0}, {"pids", 0}}},
	},
}

var sandboxShape = &shape{
	name: "sandbox", label: "name",
	attributes: []attribute{
		{"count", expands},
		{"for_each", expands | late | marked},
		{"depends_on", static},
		{"description", 0},
		{"backend", 0},
		{"policy", 0},
		{"setup_policy", 0},
		{"command", late},
		{"workdir", 0},
		{"path", late},
		{"env", late | marked | seesSelf},
		{"secrets", late | secret},
		{"labels", late},
	},
	blocks: []*shape{
		{name: "config", label: "plugin", open: true},
		{
			name: "workspace", attributes: []attribute{{"source", 0}, {"path", 0}, {"exclude", 0}, {"include", 0}, {"mount", 0}, {"history", 0}},
			blocks: []*shape{{name: "git", attributes: []attribute{{"url", required}, {"ref", 0}, {"depth", 0}}}},
		},
		{name: "file", label: "path", dynamic: true, attributes: []attribute{{"content", late}, {"source", 0}, {"mode", 0}}},
		credentialShape,
		{name: "setup", label: "name", dynamic: true, blocks: []*shape{credentialShape}, attributes: []attribute{
			{"run", required | late}, {"env", late | marked}, {"secrets", late | secret}, {"user", 0}, {"timeout", 0}, {"inputs", 0},
		}},
		serviceShape,
		{name: "port", label: "name", dynamic: true, attributes: []attribute{{"port", required}, {"host_port", reaches}, {"host_ip", reaches}, {"protocol", 0}, {"links_only", 0}}},
		{name: "link", label: "name", dynamic: true, attributes: []attribute{{"to", required | late | linked}, {"port", 0}, {"aliases", 0}}},
		{name: "cache", label: "name", dynamic: true, attributes: []attribute{{"path", required}}},
		{name: "hook", label: "event", dynamic: true, attributes: []attribute{{"run", required | late}}},
		{name: "lifecycle", attributes: []attribute{
			{"prevent_destroy", 0},
			{"ignore_changes", static},
			{"ttl", 0},
			{"keep_alive", 0},
			{"reuse", expands},
			{"destroy_on_complete", 0},
			{"snapshot", 0},
		}},
	},
}

var serviceShape = &shape{
	name: "service", label: "name", dynamic: true,
	attributes: []attribute{
		{"preset", 0},
		{"command", late},
		{"port", 0},
		{"env", late | marked | seesSelf},
		{"secrets", late | secret},
		{"cwd", 0},
		{"aliases", 0},
		{"on_demand", 0},
		{"depends_on", seesServices},
		{"inputs", 0},
		{"restart", 0},
		{"user", 0},
		{"password", marked},
		{"database", 0},
		{"init", 0},
		{"extensions", 0},
	},
	blocks: []*shape{
		{name: "ready", attributes: []attribute{{"tcp", 0}, {"http", 0}, {"command", late}, {"exec", late}, {"timeout", 0}}},
		{name: "file", label: "path", dynamic: true, attributes: []attribute{{"content", late}, {"source", 0}, {"mode", 0}}},
		{name: "cache", label: "name", dynamic: true, attributes: []attribute{{"path", 0}}},
		{name: "config", label: "plugin", open: true},
	},
}

var dynamicShape = &shape{
	name: "dynamic", label: "type",
	attributes: []attribute{{"for_each", required | late | marked}, {"iterator", static}, {"labels", 0}},
}

// reservedVariables are the environment variables that sbx sets itself.
var reservedVariables = []string{"SBX_SANDBOX", "SBX_SANDBOX_ID", "SBX_INSTANCE", "SBX_WORKSPACE", "SBX_SERVICES_AVAILABLE"}
