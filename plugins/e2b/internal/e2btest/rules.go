package e2btest

import (
	"regexp"
	"slices"

	"golang.org/x/net/http/httpguts"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest/internal/agent"
)

// Rules set headers in the requests to each domain.
type Rules map[string][]struct {
	Transform *struct {
		Headers map[string]string `json:"headers,omitempty"`
	} `json:"transform,omitempty"`
}

var (
	ruleDomainPattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,62}(\.[A-Za-z0-9_][A-Za-z0-9_-]{0,62})*[._]?$`)

	// A reference names one of the team's secrets or tokens.
	referenceStart = regexp.MustCompile(`\$\{e2b\.(secrets|identity\.tokens)\.`)
	wholeReference = regexp.MustCompile(referenceStart.String() + `[\w-]+\}`)
)

// validate refuses even an empty map to a team that lacks the feature.
func (r Rules) validate(options Options, envd string) error {
	switch {
	case r == nil:
		return nil
	case options.NoHeaderRules:
		return invalid("Network transform rules are not available for your team.")
	case agent.Version(envd).Before(agent.SinceHeaderRules):
		return invalid("the template is too old for network rules: rebuild it")
	case len(r) > 10:
		return invalid("rules for more than 10 domains")
	}
	for domain, rules := range r {
		switch {
		case len(domain) > 128 || !ruleDomainPattern.MatchString(domain) || isAddress(domain):
			return invalid("invalid rule domain %q", domain)
		case len(rules) > 1:
			return invalid("more than one rule for %q", domain)
		case len(rules) == 0 || rules[0].Transform == nil:
			continue
		case len(rules[0].Transform.Headers) > 20:
			return invalid("more than 20 headers for %q", domain)
		}
		for name, value := range rules[0].Transform.Headers {
			if !httpguts.ValidHeaderFieldName(name) || len(name) > 64 || !httpguts.ValidHeaderFieldValue(value) || len(value) > 2048 ||
				referenceStart.MatchString(wholeReference.ReplaceAllString(value, "")) {
				return invalid("invalid header %q for %q", name, domain)
			}
		}
	}
	return nil
}

// Headers returns what would be set in the requests to each domain, as "domain Name: value".
func (r Rules) Headers() (lines []string) {
	for domain, rules := range r {
		for _, rule := range rules {
			if rule.Transform == nil {
				continue
			}
			for name, value := range rule.Transform.Headers {
				lines = append(lines, domain+" "+name+": "+value)
			}
		}
	}
	slices.Sort(lines)
	return lines
}
