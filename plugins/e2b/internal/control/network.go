package control

import (
	"context"
	"net/http"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Network is all of a sandbox's outbound settings, which E2B only replaces together.
type Network struct {
	Egress
	Rules Rules `json:"rules,omitempty"`
}

// Rules are by domain. They hold secrets, and E2B shows them to anyone with the team's key.
type Rules map[string][]Rule

// Rule sets headers in every request to its domain.
type Rule struct {
	Transform struct {
		Headers map[string]string `json:"headers"`
	} `json:"transform"`
}

// The limits of [Rules]. A domain has at most one rule.
const (
	MaxRuleDomains = 10
	MaxRuleDomain  = 128
	MaxRuleHeaders = 20
	MaxHeaderName  = 64
	MaxHeaderValue = 2048
)

// SetNetwork replaces a running sandbox's outbound settings.
func (c *Client) SetNetwork(ctx context.Context, id string, network Network) error {
	err := c.change(ctx, http.MethodPut, id+"/network", network)
	if status := StatusOf(err); status != 0 && network.Rules.areQuotedIn(err.Error()) {
		return sdk.Errorf(sdk.CodeOf(err), "%w", &Refusal{Status: status, Message: "(a message that quotes a header rule)"})
	}
	return err
}

// areQuotedIn looks for the start of each word, since a message may be cut short.
func (r Rules) areQuotedIn(message string) bool {
	const enough = 8
	for _, rules := range r {
		for _, rule := range rules {
			for _, value := range rule.Transform.Headers {
				for word := range strings.FieldsSeq(value) {
					if len(word) >= enough && strings.Contains(message, word[:enough]) {
						return true
					}
				}
			}
		}
	}
	return false
}
