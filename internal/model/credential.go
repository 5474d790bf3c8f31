package model

import "github.com/sbx-provisioner/sbx/sdk"

// Credential is a credential block, without its value.
type Credential struct {
	sdk.Binding

	// Digest is the value's, keyed as a secret's is. A setup step's credential has none.
	Digest string `json:"digest,omitempty"`
}

// Bindings leaves out the digests.
func Bindings(credentials []Credential) (bindings []sdk.Binding) {
	for _, c := range credentials {
		bindings = append(bindings, c.Binding)
	}
	return bindings
}

// SetupCredentials returns what a setup step gets under a network: its own credentials, and
// those of the sandbox whose hosts that network allows.
func (s Spec) SetupCredentials(step Step, network sdk.Network) []Credential {
	own := map[string]bool{}
	for _, c := range step.Credentials {
		own[c.Name] = true
	}
	var all []Credential
	for _, c := range s.Credentials {
		if !own[c.Name] && len(network.Unreachable(c.Binding)) == 0 {
			all = append(all, c)
		}
	}
	return append(all, step.Credentials...)
}
