package credential

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

var (
	// keyHeaders are where most APIs look for a key.
	keyHeaders = []string{"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key"}

	// overrideHeaders make some servers act on another method or path than the request's.
	overrideHeaders = []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url"}
)

// isForbiddenMethod is true for those that echo the request, or open a tunnel.
func isForbiddenMethod(method string) bool {
	return slices.Contains([]string{"TRACE", "TRACK", "CONNECT"}, strings.ToUpper(method))
}

type credentials []credential

// check counts the placeholders that a request to a bound target carries, or returns a
// [hostrule.Refusal] if one of them may not go with it. Bodies are not searched: an agent's
// conversation may well hold its own variables.
func (all credentials) check(target hostrule.Target, req *http.Request, encrypted bool) (carried int, _ error) {
	for _, c := range all {
		inURL := strings.Contains(req.URL.String(), c.Placeholder) || strings.Contains(req.URL.Path, c.Placeholder)
		if !inURL && !c.isIn(req.Header) {
			continue
		}
		var reason string
		switch {
		case !encrypted:
			reason = "goes only over TLS; use https"
		case inURL:
			reason = "goes only in headers, and the request has it in its URL"
		default:
			reason = c.objection(target, req)
		}
		if reason == "" {
			reason = all.otherKey(req.Header)
		}
		if reason != "" {
			return 0, &hostrule.Refusal{Target: target.String(), Reason: "credential " + c.Name + " " + reason}
		}
		carried++
	}
	return carried, nil
}

// objection is empty if the binding covers a request.
func (c credential) objection(target hostrule.Target, req *http.Request) string {
	const shown = "%+.80q" // a sandbox's own text
	fault := ambiguity(req.URL, len(c.Paths) > 0)
	switch {
	case c.hosts.Check(target) != nil:
		return "is not for this host"
	case isForbiddenMethod(req.Method) || len(c.Methods) > 0 && !slices.Contains(c.Methods, req.Method):
		return fmt.Sprintf("is not for the method "+shown, req.Method)
	case fault != "":
		return "does not go to an ambiguous path, and this one " + fault
	case len(c.Paths) > 0 && !slices.ContainsFunc(c.Paths, func(pattern string) bool { return MatchPath(pattern, req.URL.Path) }):
		return fmt.Sprintf("is not for the path "+shown, req.URL.Path)
	case len(c.Methods)+len(c.Paths) > 0 && overrides(req):
		return "does not go with a request that overrides its own method or path"
	case c.value == "":
		return "was lost when the gateway restarted; `sbx start` passes it on again"
	default:
		return ""
	}
}

func overrides(req *http.Request) bool {
	query, _ := url.ParseQuery(strings.ReplaceAll(req.URL.RawQuery, ";", "&")) // some servers split at either, and skip what is malformed
	return query.Has("_method") || slices.ContainsFunc(overrideHeaders, func(name string) bool { return valuesOf(req.Header, name) != nil })
}

// valuesOf takes _ for - in a header's name, as CGI and the servers that follow it do.
func valuesOf(header http.Header, name string) (values []string) {
	for spelling, texts := range header {
		if strings.EqualFold(strings.ReplaceAll(spelling, "_", "-"), name) {
			values = append(values, texts...)
		}
	}
	return values
}

// otherKey objects to a key of the sandbox's own beside a placeholder, since the server would
// choose whose account the request is for.
func (all credentials) otherKey(header http.Header) string {
	for _, name := range keyHeaders {
		for _, text := range valuesOf(header, name) {
			isBlank := text == "" || name == "Authorization" && !strings.Contains(strings.TrimSpace(text), " ") && len(text) < minValue
			if !isBlank && !slices.ContainsFunc(all, func(c credential) bool { return c.isInText(text) }) {
				return "does not go with another key, which the request has in " + name
			}
		}
	}
	return ""
}

func (c credential) isIn(header http.Header) bool {
	for _, texts := range header {
		if slices.ContainsFunc(texts, c.isInText) {
			return true
		}
	}
	return false
}

func (c credential) isInText(text string) bool {
	return strings.Contains(text, c.Placeholder) || strings.Contains(decodeBasic(text), c.Placeholder)
}

// decodeBasic returns the user and password of Basic authentication, or nothing.
func decodeBasic(text string) string {
	scheme, encoded, _ := strings.Cut(text, " ")
	if !strings.EqualFold(scheme, "Basic") {
		return ""
	}
	pair, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(encoded), "="))
	if err != nil {
		return ""
	}
	return string(pair)
}

// substitute is for the headers of a request that has passed check.
func (all credentials) substitute(header http.Header) {
	var pairs []string
	for _, c := range all {
		pairs = append(pairs, c.Placeholder, c.value)
	}
	replace := strings.NewReplacer(pairs...).Replace
	for _, texts := range header {
		for i, text := range texts {
			if pair := decodeBasic(text); replace(pair) != pair {
				texts[i] = "Basic " + base64.StdEncoding.EncodeToString([]byte(replace(pair)))
			} else {
				texts[i] = replace(text)
			}
		}
	}
}
