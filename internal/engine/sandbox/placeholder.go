package sandbox

import (
	"crypto/rand"
	"strings"
)

// tokenPrefixes are public, and clients check them. No other part of a value is kept, since it
// could be part of a password. A longer one comes before any that it starts with.
var tokenPrefixes = strings.Fields(`sk-ant-api03- sk-ant-oat01- sk-ant- sk-or-v1- sk-proj- sk-svcacct- sk- sk_live_ sk_test_ rk_live_ rk_test_
	github_pat_ ghp_ gho_ ghu_ ghs_ glpat- xoxb- xoxp- xapp- AIza hf_ gsk_ xai- pplx- e2b_ npm_ pypi- dckr_pat_`)

const (
	hexDigits     = "0123456789abcdef"
	alphanumerics = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

	// minRandom keeps a placeholder from turning up in a request by chance.
	minRandom = 24
)

func tokenPrefix(token string) string {
	for _, prefix := range tokenPrefixes {
		if strings.HasPrefix(token, prefix) {
			return prefix
		}
	}
	return ""
}

// placeholderFor returns a random text with a value's prefix and length, in hex if the value is.
// It keeps the current one, which running programs hold, unless the kind of token has changed.
func placeholderFor(value, current string) string {
	prefix := tokenPrefix(value)
	if current != "" && tokenPrefix(current) == prefix {
		return current
	}
	rest, alphabet := value[len(prefix):], alphanumerics
	if len(rest) >= minRandom && strings.Trim(rest, hexDigits+"-") == "" {
		alphabet = hexDigits
	}
	random := make([]byte, max(len(rest), minRandom))
	_, _ = rand.Read(random) // it never fails
	for i, b := range random {
		if random[i] = alphabet[int(b)%len(alphabet)]; alphabet == hexDigits && rest[i] == '-' {
			random[i] = '-'
		}
	}
	return prefix + string(random)
}
