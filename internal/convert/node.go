package convert

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// A node is a value of the source, at a path such as services.web.ports[0]. One of the wrong type is a problem, and reads as empty.
type node struct {
	c     *converter
	path  string
	value any
}

func (n node) exists() bool { return n.value != nil }

func (n node) mustBe(what string) {
	if problem := n.path + " must be " + what; !slices.Contains(n.c.problems, problem) {
		n.c.problems = append(n.c.problems, problem)
	}
}

func (n node) mapping() map[string]any {
	entries, ok := n.value.(map[string]any)
	if !ok && n.exists() {
		n.mustBe("a mapping")
	}
	return entries
}

func (n node) isMapping() bool {
	_, ok := n.value.(map[string]any)
	return ok
}

func (n node) isList() bool {
	_, ok := n.value.([]any)
	return ok
}

func (n node) keys() []string { return slices.Sorted(maps.Keys(n.mapping())) }

// peek returns a key's value, and leaves it to be taken or reported.
func (n node) peek(key string) node {
	entries, _ := n.value.(map[string]any)
	return node{n.c, strings.TrimPrefix(n.path+"."+key, "."), entries[key]}
}

// take returns a key's value, which the caller converts or reports. The keys beside it that nobody takes are reported.
func (n node) take(key string) node {
	child := n.peek(key)
	if entries := n.mapping(); entries != nil {
		n.c.opened[fmt.Sprintf("%p", entries)] = n
		delete(entries, key)
	}
	return child
}

// items returns the elements of a list. Any other value is a list of one.
func (n node) items() (items []node) {
	list, ok := n.value.([]any)
	if !ok && n.exists() {
		return []node{n}
	}
	for i, value := range list {
		items = append(items, node{n.c, fmt.Sprintf("%s[%d]", n.path, i), value})
	}
	return items
}

// text returns a string, a number or a boolean. It can have [variable]s in it.
func (n node) text() string {
	switch value := n.value.(type) {
	case nil:
	case map[string]any, []any:
		n.mustBe("a string")
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64)
	default:
		return fmt.Sprint(value)
	}
	return ""
}

func (n node) texts() (texts []string) {
	for _, item := range n.items() {
		texts = append(texts, item.text())
	}
	return texts
}

// fixed is text for a setting that decides what is written, and so cannot stay a variable.
func (n node) fixed() string {
	text := n.text()
	if !hasVariable(text) {
		return text
	}
	n.c.note(n.path, "cannot depend on a variable, so %s is taken as %q", text, n.c.byDefault(text))
	return n.c.byDefault(text)
}

func (n node) isTrue() bool {
	return slices.Contains([]string{"true", "yes", "on", "y"}, strings.ToLower(n.fixed()))
}

func (n node) isFalse() bool { return n.exists() && !n.isTrue() }

// pairs returns a mapping, or a list of NAME=VALUE. A name by itself has a value that does not exist.
func (n node) pairs() map[string]node {
	pairs := map[string]node{}
	if !n.isList() {
		for _, key := range n.keys() {
			pairs[key] = n.peek(key)
		}
		return pairs
	}
	for _, item := range n.items() {
		name, value, assigned := strings.Cut(item.text(), "=")
		pair := node{c: n.c, path: n.path + "." + name}
		if assigned {
			pair.value = value
		}
		pairs[name] = pair
	}
	return pairs
}

// dispensable has the settings that a stack should work without, by their own name, and why each is left out.
func dispensable(key string) string {
	for reason, keys := range map[string]string{
		"sbx stops every service with SIGTERM":            "stop_signal stop_grace_period shutdownAction",
		"a service has no terminal or input":              "tty stdin_open",
		"sbx keeps a service's output, for `sbx logs`":    "logging attach",
		"`sbx apply` syncs files, and rebuilds images":    "develop",
		"the engine's defaults apply":                     "ulimits oom_score_adj oom_kill_disable cpu_shares cpu_count cpu_percent cpu_period cpu_quota cpuset mem_reservation mem_swappiness memswap_limit blkio_config cap_drop read_only",
		"the engine's own build cache is used":            "cache_from cache_to cacheFrom no_cache",
		"sbx names and labels what it makes":              "name tags labels label_file annotations domainname",
		"sbx makes no network":                            "ipam enable_ipv6 attachable mac_address priority",
		"it is for a cluster":                             "placement update_config rollback_config endpoint_mode",
		"files in a service belong to its user":           "uid gid",
		"it is for an editor":                             "customizations extensions settings portsAttributes otherPortsAttributes postAttachCommand waitFor",
		"commands get the image's variables and its uids": "userEnvProbe updateRemoteUserUID",
		"sbx does not choose a machine":                   "hostRequirements",
	} {
		if slices.Contains(strings.Fields(keys), key) {
			return reason
		}
	}
	return ""
}

// reportTheRest names each setting that nothing has taken.
func (c *converter) reportTheRest() {
	for _, n := range c.opened {
		for _, key := range n.keys() {
			rest := n.peek(key)
			switch reason := dispensable(key); {
			case strings.HasPrefix(key, "x-") || slices.Contains([]string{"<nil>", "[]", "map[]", "false"}, fmt.Sprint(rest.value)):
			case reason != "":
				c.note(rest.path, "%s", reason)
			default:
				c.lose(rest.path, "sbx has no such setting here")
			}
		}
	}
}
