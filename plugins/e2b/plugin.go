// Package e2b is the backend whose sandboxes are virtual machines at E2B,
// hosted or self-hosted.
//
// E2B has its own agent, envd, so there is no guest. The scripts in the folder
// beside this file make up for what envd lacks.
package e2b

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/control"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	pluginName    = "e2b"
	defaultDomain = "e2b.app"
)

// New returns the plugin.
func New(version string) sdk.Plugin {
	return plugin{version: version, requestLife: control.RequestLife}
}

type plugin struct {
	requestLife time.Duration
	version     string
}

type backendSettings struct {
	APIKey     string `json:"api_key"`
	APIURL     string `json:"api_url"`
	Domain     string `json:"domain"`
	SandboxURL string `json:"sandbox_url"`
}

// backend holds only what it could look up again.
type backend struct {
	api        *control.Client
	http       *http.Client
	domain     string
	sandboxURL string // empty when each port has its own host
	journal    journal

	runtimes sync.Map // by Ref, to avoid a lookup for each call
}

func (p plugin) Describe(context.Context) (sdk.Description, error) {
	return sdk.Description{
		Name:    pluginName,
		Version: p.version,
		Summary: "Virtual machines at E2B, hosted or self-hosted",
		BackendSchema: sdk.Schema{
			{Name: "api_key", Type: sdk.TypeString, Sensitive: true, Description: "The account's key. The default is E2B_API_KEY."},
			{Name: "domain", Type: sdk.TypeString, Description: "The service's domain. The default is E2B_DOMAIN, then " + defaultDomain + "."},
			{Name: "api_url", Type: sdk.TypeString, Description: "The control plane. The default is E2B_API_URL, then https://api.DOMAIN."},
			{Name: "sandbox_url", Type: sdk.TypeString, Description: "One address for all sandboxes. The default is E2B_SANDBOX_URL, then a host for each under the domain."},
		},
		SandboxSchema: sandboxSchema(),
	}, nil
}

func (p plugin) Configure(_ context.Context, req sdk.ConfigureRequest) (sdk.Backend, error) {
	s := backendSettings{
		APIKey: os.Getenv("E2B_API_KEY"), APIURL: os.Getenv("E2B_API_URL"),
		Domain: os.Getenv("E2B_DOMAIN"), SandboxURL: os.Getenv("E2B_SANDBOX_URL"),
	}
	if err := req.Settings.Decode(&s); err != nil {
		return nil, err
	}
	s.Domain = cmp.Or(s.Domain, defaultDomain)
	if strings.ContainsAny(s.Domain, "/@?# ") {
		return nil, sdk.Errorf(sdk.CodeInvalid, "the domain %q is not a host's name; write it like %q", s.Domain, "e2b.example.com")
	}
	s.APIURL = cmp.Or(s.APIURL, "https://api."+s.Domain)
	if err := cmp.Or(checkURL("api_url", s.APIURL), checkURL("sandbox_url", s.SandboxURL)); err != nil {
		return nil, err
	}
	if !filepath.IsAbs(req.Home) {
		return nil, sdk.Errorf(sdk.CodeInvalid, "sbx's own folder, %q, is not an absolute path; set SBX_HOME to one", req.Home)
	}

	transport := &http.Transport{Proxy: http.ProxyFromEnvironment}
	if standard, ok := http.DefaultTransport.(*http.Transport); ok {
		transport = standard.Clone()
	}
	transport.MaxIdleConnsPerHost = 16
	client := &http.Client{
		Transport: transport,
		// Go would send the key or a token on to wherever a redirect points.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return &backend{
		api:        &control.Client{URL: strings.TrimRight(s.APIURL, "/"), Key: strings.TrimSpace(s.APIKey), HTTP: client},
		http:       client,
		domain:     s.Domain,
		sandboxURL: strings.TrimRight(s.SandboxURL, "/"),
		journal:    journal{dir: filepath.Join(req.Home, pluginName), requestLife: p.requestLife},
	}, nil
}

func checkURL(setting, text string) error {
	u, err := url.Parse(text)
	if text == "" || err == nil && (u.Scheme == "https" || u.Scheme == "http") && u.Host != "" && u.User == nil && !strings.ContainsAny(text, "?#") {
		return nil
	}
	// The text is not shown, since it may hold a password.
	return sdk.Errorf(sdk.CodeInvalid, "%s (or E2B_%s) is not an address like https://e2b.example.com, with no user or query", setting, strings.ToUpper(setting))
}

func (b *backend) Probe(ctx context.Context) (sdk.Host, error) {
	if err := b.api.Ping(ctx); err != nil {
		return sdk.Host{}, err
	}
	account := sha256.Sum256([]byte(b.api.URL + "\x00" + b.api.Key))
	var (
		level   = sdk.Unsupported("E2B does not confine processes within a sandbox", `leave level out, or set it to "full"`)
		sized   = sdk.Unsupported("at E2B, the template fixes a sandbox's size", "leave the limit out, and choose a template of that size")
		rules   = sdk.Supported("E2B's network rules, outside the sandbox")
		timeout = sdk.Supported("E2B's timeout")
	)
	return sdk.Host{
		Scope:        fmt.Sprintf("e2b:%x", account[:12]),
		Summary:      "E2B at " + b.api.URL,
		DefaultLevel: sdk.LevelFull,
		Remote:       true,
		// The API does not say which team a key belongs to.
		ScopeIsCredential: true,
		Capabilities: map[sdk.Capability]sdk.Support{
			sdk.CapLevelReadOnly:       level,
			sdk.CapLevelWorkspaceWrite: level,
			sdk.CapLevelFull:           sdk.Supported("a virtual machine of its own"),
			sdk.CapNetworkNone:         rules,
			sdk.CapNetworkAllowlist:    rules,
			sdk.CapNetworkOpen:         sdk.Supported("E2B's network"),
			sdk.CapNetworkWildcard:     sdk.Unsupported("E2B has no rule for every name", `name the hosts, or use mode = "open"`),
			sdk.CapNetworkLog:          sdk.Unsupported("E2B does not say what its rules allowed or refused", "learn the hosts on the Docker backend"),
			sdk.CapCredentials:         sdk.Supported("E2B's header rules, with accept_header_rules"),
			sdk.CapLimitCPU:            sized,
			sdk.CapLimitMemory:         sized,
			sdk.CapLimitPIDs:           sdk.Unsupported("E2B has no limit on processes", "leave it out"),
			sdk.CapTTL:                 timeout,
			sdk.CapKeepAlive:           timeout,
			sdk.CapPorts:               sdk.Supported("E2B's URLs, for HTTP and WebSocket"),
			sdk.CapNames:               sdk.Unsupported("sbx does not edit an E2B sandbox's /etc/hosts", ""),
			sdk.CapPortHostIP:          sdk.Unsupported("E2B gives every port a URL of its own", "leave host_ip out"),
			sdk.CapLinks:               sdk.Unsupported("E2B carries no TCP between sandboxes", "call a port's URL instead, or use another backend"),
			sdk.CapDial:                sdk.Supported("a command for each connection"),
			sdk.CapServices:            sdk.Supported("processes that a script supervises"),
			sdk.CapServiceControl:      sdk.Supported("the script that supervises it"),
			sdk.CapServiceImages:       sdk.Unsupported("an E2B sandbox runs only its template", "give the service a command, and install it in the template"),
			sdk.CapCaches:              sdk.Unsupported("sbx keeps no folder at E2B that outlives a sandbox", "leave the cache out, or build its contents into the template"),
			sdk.CapSnapshot:            sdk.Supported("E2B's snapshots"),
			sdk.CapSnapshotSecrets:     sdk.Unsupported(secretsInMemory, secretsFix),
			sdk.CapMount:               sdk.Unsupported("the sandbox is on another machine", "leave mount out, and the folder is copied"),
			sdk.CapStop:                sdk.Supported("a pause that keeps the disk"),
			sdk.CapStoppedFiles:        sdk.Supported("resuming a paused sandbox for as long as it is read"),
			sdk.CapUpdate:              sdk.Supported("network rules and lifetime change in place"),
			sdk.CapTerminal:            sdk.Supported("envd's terminals"),
			sdk.CapUser:                sdk.Supported("setpriv, in the sandbox"),
			sdk.CapKillTree:            sdk.Supported("a mark that every descendant inherits"),
			sdk.CapInterpreter:         sdk.Supported("E2B's code interpreter, in templates that have it"),
		},
	}, nil
}
