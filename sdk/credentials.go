package sdk

import (
	"context"
	"slices"

	"github.com/sbx-provisioner/sbx/sdk/internal/credential"
	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

// Binding says which of a sandbox's requests may get a credential. It holds no secret.
type Binding struct {
	// Name is the variable in which commands have the placeholder.
	Name string `json:"name"`

	// Hosts are written as [Network.Allow] is, and none is "*".
	Hosts []string `json:"hosts"`

	// Methods and Paths allow any if they are empty. A * in a path is any text, slashes too.
	Methods []string `json:"methods,omitempty"`
	Paths   []string `json:"paths,omitempty"`
}

// Credential is a secret that a sandbox can use and not read. Its commands have Placeholder. Outside
// the sandbox, the backend puts Value in its place in the headers of requests that the binding covers.
type Credential struct {
	Binding
	Placeholder, Value string
}

// CredentialKeeper is a Backend that provides [CapCredentials] by itself. One whose allowlist is
// [SupportedByGateway] gets that capability from the SDK instead.
type CredentialKeeper interface {
	// SetCredentials replaces all the credentials of a running sandbox, whose allowlist admits their
	// hosts. sbx calls it after each Create, Update and Start of a sandbox that has or had any. The
	// values must never enter the sandbox, a snapshot, or a file of this machine.
	//
	// It returns the certificates, in PEM, that the sandbox's programs must be told to trust, if any.
	SetCredentials(ctx context.Context, req SetCredentialsRequest) (authorities string, err error)
}

// SetCredentialsRequest holds all the credentials that a sandbox is to have.
type SetCredentialsRequest struct {
	Ref         Ref
	Credentials []Credential
}

func (b Binding) forGateway(placeholder string) credential.Binding {
	return credential.Binding{Name: b.Name, Placeholder: placeholder, Hosts: b.Hosts, Methods: b.Methods, Paths: b.Paths}
}

// Check says what is wrong with the hosts, the methods or the paths.
func (b Binding) Check() error {
	if err := b.forGateway("").CheckRules(); err != nil {
		return Errorf(CodeInvalid, "%w", err)
	}
	return nil
}

// CheckCredentialValue says why a text cannot be a credential's value, without showing it.
func CheckCredentialValue(value string) error {
	if err := credential.CheckValue(value); err != nil {
		return Errorf(CodeInvalid, "%w", err)
	}
	return nil
}

// PathRuleCovers reports whether one entry of [Binding.Paths] matches all that another does.
func PathRuleCovers(wide, narrow string) bool { return credential.MatchPath(wide, narrow) }

// Unreachable returns those of a binding's hosts that no allowlist of the network admits.
func (n Network) Unreachable(b Binding) []string {
	rules, err := hostrule.Parse(n.Allow, n.Deny)
	return slices.DeleteFunc(slices.Clone(b.Hosts), func(host string) bool { return err == nil && n.Mode == NetworkAllowlist && rules.Admits(host) })
}
