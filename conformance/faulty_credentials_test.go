package conformance_test

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/sbx-provisioner/sbx/sdk"
)

// keeperPrefix begins the faults of a faultyKeeper.
const keeperPrefix = "keeper-"

// faultyKeeper stands between the SDK and its gateway, which no plugin can break from inside. It
// hands the credentials, changed, to a sound plugin with the same home.
type faultyKeeper struct {
	*faultyBackend
	config sdk.ConfigureRequest
	spec   sdk.Spec       // of its one sandbox
	held   sdk.Credential // the first that it was given
}

func (k *faultyKeeper) is(fault string) bool { return k.fault == keeperPrefix+fault }

func (k *faultyKeeper) Create(ctx context.Context, req sdk.CreateRequest) (sdk.Sandbox, error) {
	k.spec = req.Spec
	return k.faultyBackend.Create(ctx, req)
}

func (k *faultyKeeper) SetCredentials(ctx context.Context, req sdk.SetCredentialsRequest) (string, error) {
	client, err := sdk.Launch(ctx, sdk.LaunchOptions{Name: "localproc", Command: func() *exec.Cmd { return exec.Command(os.Args[0], serveWord, "none") }})
	if err != nil {
		return "", err
	}
	defer client.Close()
	configured, err := client.Configure(ctx, k.config)
	if err != nil {
		return "", err
	}
	sound := configured.(sdk.ClientBackend)

	if len(req.Credentials) == 0 {
		if k.is("never-withdraws") {
			return "", nil
		}
		return sound.SetCredentials(ctx, req)
	}
	c := &req.Credentials[0]
	if k.held.Name == "" {
		k.held = *c
	}
	switch strings.TrimPrefix(k.fault, keeperPrefix) {
	case "does-nothing":
		return "", nil
	case "ignores-hosts":
		c.Hosts = []string{"127.0.0.1"}
	case "ignores-methods":
		c.Methods = nil
	case "ignores-paths":
		c.Paths = nil
	case "never-rotates":
		*c = k.held
	case "ignores-owners":
		owner, _ := k.owners.Load(req.Ref.ID)
		req.Ref.Owner = owner.(string)
	case "hides-only-whole-headers":
		c.Placeholder, c.Value = "Bearer "+c.Placeholder, "Bearer "+c.Value
	case "trusts-any-certificate":
		k.spec.Policy.Network = sdk.Network{Mode: sdk.NetworkAllowlist, Allow: c.Hosts, Authorities: certificatesOf(c.Hosts)}
		_, err = sound.Update(ctx, sdk.UpdateRequest{Ref: req.Ref, Spec: k.spec})
	case "saves-values":
		err = os.WriteFile(filepath.Join(k.home, "saved-values"), []byte(c.Value), 0o600)
	case "logs-values":
		hclog.Default().Debug("keeping a credential", "value", c.Value)
	case "writes-values-inside":
		err = k.withRuntime(ctx, req.Ref, func(rt sdk.Runtime) error {
			_, err := rt.Exec(ctx, sdk.ExecRequest{Line: `cat >"$HOME/.token"`, Stdin: strings.NewReader(c.Value)})
			return err
		})
	}
	if err != nil {
		return "", err
	}
	return sound.SetCredentials(ctx, req)
}

func certificatesOf(hosts []string) (certificates string) {
	for _, host := range hosts {
		if conn, err := tls.Dial("tcp", host, &tls.Config{InsecureSkipVerify: true}); err == nil { // one speaks no TLS
			certificates += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: conn.ConnectionState().PeerCertificates[0].Raw}))
			_ = conn.Close()
		}
	}
	return certificates
}

func (k *faultyKeeper) Inspect(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	found, err := k.faultyBackend.Inspect(ctx, ref)
	if k.is("notes-values") {
		found.Notes += fmt.Sprint(k.held)
	}
	return found, err
}

func (k *faultyKeeper) Connect(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	rt, err := k.faultyBackend.Connect(ctx, ref)
	if err != nil {
		return nil, err
	}
	return keeperRuntime{rt.(faultyRuntime), k}, nil
}

type keeperRuntime struct {
	faultyRuntime
	keeper *faultyKeeper
}

func (r keeperRuntime) Exec(ctx context.Context, req sdk.ExecRequest) (sdk.ExecResult, error) {
	switch c := r.keeper.held; {
	case r.keeper.is("fills-in-variables") && req.Env[c.Name] != "":
		req.Env[c.Name] = c.Value
	case r.keeper.is("passes-values-as-arguments") && req.Env[c.Name] != "":
		req.Argv = append(req.Argv, c.Value)
	case r.keeper.is("needs-no-tls") && req.Stdin != nil:
		given := req.Stdin
		changed, w := io.Pipe()
		defer changed.Close()
		go func() { // input arrives only once the command has started
			request, err := io.ReadAll(given)
			_, _ = strings.NewReplacer(c.Placeholder, c.Value).WriteString(w, string(request))
			w.CloseWithError(err)
		}()
		req.Stdin = changed
	}
	return r.faultyRuntime.Exec(ctx, req)
}
