package provision

import (
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/model"
)

const offlineSetup = `Setup had no network. If it downloads anything, declare policy "online" with network { mode = "open" }, and set setup_policy = policy.online in the sandbox.`

// What programs print, in lower case, when they have no network. A lookup's error may name
// a name server on loopback, but a failed connection to loopback has another cause.
var (
	lookupFailures = []string{
		"could not resolve host", "could not resolve proxy", "couldn't resolve host", "unable to resolve host", // curl, git, apt, cargo, wget
		"failure in name resolution", "temporary failure resolving", "name or service not known", "name does not resolve", "nodename nor servname", // C libraries
		"eai_again", "getaddrinfo", "failed to lookup address", "dns error", "dns lookup error", "bad address '", "temporary error (try again later)", // Node.js, Rust, BusyBox, apk
		"dial tcp: lookup", "no such host", "unknownhostexception", "unknown host", // Go, Java
	}
	connectionFailures = []string{
		"network is unreachable", "network unreachable", "enetunreach", "no route to host", "dial tcp ",
		"failed to connect to", "couldn't connect to server", "could not connect to server", "failed to establish a new connection",
		"could not fetch specs", "could not reach host", "could not transfer artifact", "trouble with your network", "are you offline",
	}
	loopbackNames = []string{"localhost", "127.0.0.", "::1", "socket"}
)

// offlineSigns watches a step for signs that it wanted a network.
type offlineSigns struct{ wrote, seen bool }

func (s *offlineSigns) read(line string) {
	s.wrote, line = true, strings.ToLower(line)
	s.seen = s.seen || containsAny(line, lookupFailures) || containsAny(line, connectionFailures) && !containsAny(line, loopbackNames)
}

// explain reports whether having no network is the likely reason that the command failed. One
// that wrote nothing, as `curl -s` does, is judged by whether it names a URL.
func (s offlineSigns) explain(command model.Command) bool {
	text := command.Line + strings.Join(command.Argv, " ")
	return s.seen || !s.wrote && containsAny(text, []string{"http://", "https://"}) && !containsAny(text, loopbackNames)
}

func containsAny(text string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}
