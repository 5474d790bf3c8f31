package sdk

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk/internal/gateway"
	"github.com/sbx-provisioner/sbx/sdk/internal/intercept"
)

// prepareExec points commands at their sandbox's gateway, if it has an
// allowlist, and restarts a dead gateway.
func (b *servedBackend) prepareExec(ctx context.Context, ref Ref, commands ...*ExecRequest) error {
	folder, record, err := b.gatewayOf(ref)
	if record == nil {
		return err
	}
	if record.Allowlist {
		for _, req := range commands {
			req.Env = withProxyVariables(req.Env, req.Secrets, append([]string{ref.ID}, record.Names...))
		}
	}
	running, err := folder.Running()
	if !running && err == nil {
		err = b.restartGateway(ctx, ref)
	}
	if err != nil {
		return err
	}
	return checkCredentials(ctx, folder, commands)
}

// withProxyVariables adds the variables that a command does not set itself.
func withProxyVariables(own map[string]string, secrets []string, names []string) map[string]string {
	// ALL_PROXY is not SOCKS, for which some clients need a library or fail.
	proxy := "http://127.0.0.1:" + strconv.Itoa(gateway.ProxyPort)
	// Not every client reads a range, so the addresses that sbx gives out are listed too.
	itself := "localhost,127.0.0.1,::1,.localhost,127.0.0.0/8,0.0.0.0,127.0.1.1," + intercept.Own.String() + "," + strings.Join(names, ",")
	env := map[string]string{"NODE_USE_ENV_PROXY": "1"}
	for upper, value := range map[string]string{
		"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "ALL_PROXY": proxy, "NO_PROXY": itself,
	} {
		// Programs differ in which case they read, so a value given for one sets both.
		lower := strings.ToLower(upper)
		for _, name := range []string{upper, lower} {
			if given, ok := own[name]; ok {
				value = given
			}
		}
		if !slices.Contains(secrets, upper) && !slices.Contains(secrets, lower) {
			env[upper], env[lower] = value, value
		}
	}
	maps.Copy(env, own)
	return env
}
