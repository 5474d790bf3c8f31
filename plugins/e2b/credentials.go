package e2b

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/control"
	"github.com/sbx-provisioner/sbx/sdk"
)

var _ sdk.CredentialKeeper = (*backend)(nil)

const (
	valueMark     = "{value}"
	defaultHeader = "Authorization: Bearer " + valueMark

	// e2bMark begins what E2B replaces, in a header, with one of the team's own secrets.
	e2bMark = "${e2b."

	headerRuleLimits = "E2B sets a credential's header in every request to its hosts, also over plain HTTP, " +
		"does not promise to remove the value from a response, and shows it to anyone with a key of the team"
)

// credentialSettings can change in place.
type credentialSettings struct {
	AcceptHeaderRules bool              `json:"accept_header_rules,omitempty"`
	Headers           map[string]string `json:"credential_headers,omitempty"`
}

func (s credentialSettings) check() error {
	for _, credential := range slices.Sorted(maps.Keys(s.Headers)) {
		name, value := s.header(credential)
		if !httpguts.ValidHeaderFieldName(name) || len(name) > control.MaxHeaderName || !httpguts.ValidHeaderFieldValue(value) ||
			strings.Count(value, valueMark) != 1 || strings.Contains(value, e2bMark) {
			// The text is not shown, since somebody may have put the value itself there.
			return sdk.Errorf(sdk.CodeInvalid, "credential_headers.%s is not a header with one %s in it; write it like %q", credential, valueMark, "X-Api-Key: "+valueMark)
		}
	}
	return nil
}

// header returns a value that still has its valueMark.
func (s credentialSettings) header(credential string) (name, value string) {
	name, value, _ = strings.Cut(cmp.Or(s.Headers[credential], defaultHeader), ":")
	return name, strings.TrimSpace(value)
}

// rulesFor turns credentials into E2B's rules, or refuses them. In a plan they have no values.
func (s credentialSettings) rulesFor(credentials []sdk.Credential) (control.Rules, error) {
	rules := control.Rules{}
	for _, c := range credentials {
		if err := s.addRules(rules, c); err != nil {
			return nil, fmt.Errorf("credential %q: %w", c.Name, err)
		}
	}
	if len(rules) > 0 && !s.AcceptHeaderRules {
		return nil, sdk.Errorf(sdk.CodeUnsupported, `credential %q: %s; if that will do, set accept_header_rules = true in config "e2b"`, credentials[0].Name, headerRuleLimits)
	}
	return rules, nil
}

func (s credentialSettings) addRules(rules control.Rules, c sdk.Credential) error {
	name, value := s.header(c.Name)
	domains, err := ruleDomains(c.Hosts)
	switch value = strings.Replace(value, valueMark, c.Value, 1); {
	case err != nil:
		return err
	case len(c.Methods)+len(c.Paths) > 0:
		return sdk.Errorf(sdk.CodeUnsupported, "E2B's header rules cannot be limited to methods or paths; leave those out, or use another backend")
	case len(value) > control.MaxHeaderValue:
		return sdk.Errorf(sdk.CodeUnsupported, "E2B takes a header of at most %d bytes", control.MaxHeaderValue)
	case strings.Contains(value, e2bMark):
		return sdk.Errorf(sdk.CodeUnsupported, "its value has %s in it, which E2B would replace", e2bMark)
	}
	for _, domain := range domains {
		if rules[domain] == nil {
			rules[domain] = make([]control.Rule, 1)
			rules[domain][0].Transform.Headers = map[string]string{}
		}
		headers := rules[domain][0].Transform.Headers
		switch {
		case slices.ContainsFunc(slices.Collect(maps.Keys(headers)), func(other string) bool { return strings.EqualFold(other, name) }):
			return sdk.Errorf(sdk.CodeUnsupported, "another credential sets %s for %s, and E2B cannot choose between them; give one another header in credential_headers", name, domain)
		case len(rules) > control.MaxRuleDomains || len(headers) == control.MaxRuleHeaders:
			return sdk.Errorf(sdk.CodeUnsupported, "E2B takes credentials for at most %d hosts, and %d for each", control.MaxRuleDomains, control.MaxRuleHeaders)
		}
		headers[name] = value
	}
	return nil
}

func ruleDomains(hosts []string) (domains []string, _ error) {
	for _, host := range hosts {
		names, _, err := readRules([]string{host})
		switch {
		case err != nil:
			return nil, err
		case len(names) == 0 || strings.Contains(host, "*") || len(names[0]) > control.MaxRuleDomain:
			return nil, sdk.Errorf(sdk.CodeUnsupported, "E2B's header rules take only whole names of up to %d characters, and %q is not one", control.MaxRuleDomain, host)
		}
		domains = append(domains, names[0])
	}
	slices.Sort(domains)
	return slices.Compact(domains), nil
}

// review returns what the plan is to say about each binding.
func (s credentialSettings) review(bindings []sdk.Binding) (warnings []string, _ error) {
	var credentials []sdk.Credential
	for _, b := range bindings {
		name, value := s.header(b.Name)
		credentials = append(credentials, sdk.Credential{Binding: b})
		warnings = append(warnings, fmt.Sprintf("E2B sends credential %s as %q in every request to %s", b.Name, name+": "+value, strings.Join(b.Hosts, ", ")))
	}
	_, err := s.rulesFor(credentials)
	return warnings, err
}

// SetCredentials returns the sandbox's own bundle of authorities. E2B has added its proxy's to
// that, but Node and Python do not read it unless they are told to.
func (b *backend) SetCredentials(ctx context.Context, req sdk.SetCredentialsRequest) (string, error) {
	m, err := retryConflicts(ctx, func() (machine, error) {
		m, unlock, err := b.lockNetwork(ctx, req.Ref, b.findRunning)
		if err != nil {
			return m, err
		}
		defer unlock()
		rules, err := m.notes.Credentials.rulesFor(req.Credentials)
		if err != nil {
			return m, err
		}
		return m, b.setRules(ctx, m, rules)
	})
	if err != nil || len(req.Credentials) == 0 {
		return "", err
	}
	bundle := reply{limit: 2}
	if err := b.client(m).run(ctx, subcommand{name: "authorities", output: &bundle, asRoot: true}); err != nil {
		return "", fmt.Errorf("reading the sandbox's authorities: %w", err)
	}
	return strings.ToValidUTF8(bundle.text.String(), ""), nil
}

// lockNetwork finds a sandbox for a caller that writes back some of the network that it has read.
func (b *backend) lockNetwork(ctx context.Context, ref sdk.Ref, find func(context.Context, sdk.Ref) (machine, error)) (m machine, unlock func(), err error) {
	if unlock, err = b.journal.lockCheckpoint(ctx, ref.ID); err != nil {
		return m, nil, err
	}
	if m, err = find(ctx, ref); err != nil {
		unlock()
	}
	return m, unlock, err
}

// setRules keeps the rest of the network as E2B has reported it.
func (b *backend) setRules(ctx context.Context, m machine, rules control.Rules) error {
	switch {
	case len(rules)+len(m.Network.Rules) == 0:
		return nil
	case len(rules) > 0 && !slices.Contains(m.Network.Deny, everywhere):
		// If E2B had only left the list out of its report, sending that back would open the network.
		return sdk.Errorf(sdk.CodeInvalid, "a credential needs an allowlist, and E2B reports none for the sandbox")
	}
	if err := b.api.SetNetwork(ctx, m.ID, control.Network{Egress: m.Network.Egress, Rules: rules}); err != nil {
		return fmt.Errorf("setting the header rules: %w", err)
	}
	return nil
}

// rulesUnder returns those of a sandbox's rules whose domains a network allows.
func (m machine) rulesUnder(network sdk.Network) control.Rules {
	rules := maps.Clone(m.Network.Rules)
	maps.DeleteFunc(rules, func(domain string, _ []control.Rule) bool {
		return len(network.Unreachable(sdk.Binding{Hosts: []string{domain}})) > 0
	})
	return rules
}

// withoutValues runs a pause or a snapshot, with which E2B would store the rules. Their domains
// stay, which shows that they are missing if sbx is killed. They come back if the sandbox runs on.
func (b *backend) withoutValues(ctx context.Context, m machine, save func() (runsOn bool, err error)) error {
	emptied := control.Rules{}
	for domain := range m.Network.Rules {
		emptied[domain] = []control.Rule{}
	}
	runsOn, err := true, b.setRules(ctx, m, emptied)
	if err == nil {
		runsOn, err = save()
	}
	if runsOn {
		ctx, cancel := cleanupContext(ctx)
		defer cancel()
		err = cmp.Or(err, b.setRules(ctx, m, m.Network.Rules))
	}
	return err
}

func (m machine) lacksValues() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(m.Network.Rules)), func(rules []control.Rule) bool { return len(rules) == 0 })
}
