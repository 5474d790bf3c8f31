package convert

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
)

// A sandbox holds containers that can share a network namespace.
type sandbox struct {
	name    string
	own     *container // gives it its image. The place to work in gives it more
	members []*container
	after   []*sandbox
}

func (k *container) idles() bool {
	line := strings.Join(slices.Concat(k.entrypoint, k.command), " ")
	shell := regexp.MustCompile(`^(/usr)?(/bin/)?(ba|z|a)?sh$|^$`).MatchString(line)
	switch {
	case waits(line) || waits(strings.Join(k.command, " ")):
		return true
	case !k.terminal || !shell:
		return false
	case line != "":
		return true
	case k.build != nil: // with a terminal and no command of its own, an image's is likely a shell
		return len(k.ports) == 0 && k.build.stage.command == nil && k.build.stage.entrypoint == nil
	default:
		return len(k.ports) == 0 && usualPorts(k.image) == nil
	}
}

func waits(line string) bool {
	return regexp.MustCompile(`^(\S*sh -c )?(sleep (inf\w*|\d{4,}|\d+d)|tail -[fF] /dev/null|while (sleep \d+|true|:); do (:|sleep \d+); done)$`).MatchString(line)
}

// onlyWait has the place to work in run nothing of its own, as a sandbox does.
func (c *converter) onlyWait(k *container) {
	if len(k.entrypoint) > 0 && !waits(strings.Join(slices.Concat(k.entrypoint, k.command), " ")) && waits(strings.Join(k.command, " ")) {
		c.lose(k.setting+".entrypoint", "a sandbox runs none: move what it prepares to a setup step")
	} else if k.build != nil && k.build.stage.entrypoint != nil && k.entrypoint == nil {
		c.note(k.setting+".build", "a sandbox does not run its image's ENTRYPOINT")
	}
	k.serves, k.entrypoint, k.command = false, nil, nil
}

// code returns the mount that has a container's source code, and how sure that is: 2 for the whole project, and 1 for a part of its build.
func (c *converter) code(k *container) (found *bind, rank int) {
	for i, b := range k.binds {
		source := fromHere(c.now(b.source))
		if info, err := os.Stat(source); err != nil || !info.IsDir() {
			continue
		}
		if rest, inside := within(source, "."); inside && !filepath.IsAbs(c.byDefault(b.source)) && !strings.HasPrefix(b.source, "~") {
			return &bind{setting: b.setting, source: ".", target: path.Join(b.target, rest)}, 2
		}
		if k.build == nil || found != nil {
			continue
		}
		if rest, inside := within(c.now(k.build.context), source); inside && (rest == "." || slices.Contains([]string{"src", "app", "lib"}, rest)) {
			found, rank = &k.binds[i], 1
		}
	}
	return found, rank
}

// within returns the path from a folder to itself or to something in it. Either may be relative.
func within(folder, name string) (string, bool) {
	folder, folderErr := filepath.Abs(folder)
	name, nameErr := filepath.Abs(name)
	rest, below := hostpath.Within(folder, name)
	return rest, cmp.Or(folderErr, nameErr) == nil && (below || folder == name)
}

// chooseWorkplace finds the service in which a developer would run commands.
func (c *converter) chooseWorkplace(s *stack) {
	best := 0
	for _, k := range s.containers {
		_, rank := c.code(k)
		rank *= 2
		if k.idles() {
			rank += 6
		}
		if k.build != nil && !slices.Contains([]string{"80", "5432", "3306"}, cmp.Or(append(usualPorts(k.build.stage.base), "")...)) {
			rank++
		} else if k.build != nil && len(s.containers) == 1 {
			rank++
		}
		if rank > best && k.serves && !k.onDemand && !k.completes {
			best, s.workplace = rank, k
		}
	}
	k := s.workplace
	if k == nil {
		return
	}
	k.workspace, _ = c.code(k)
	switch {
	case k.idles():
		c.onlyWait(k)
	case len(k.command)+len(k.entrypoint) > 0 && len(k.ports) == 0 && !k.restarts && k.health.words() == nil && !s.isNeeded(k) && k.workspace != nil:
		k.serves = false
		c.note(k.setting+".command", "nothing waits for it or connects to it, so it is what `sbx run %s` runs, and `sbx apply` does not start it", k.name)
	}
}

func (s *stack) isNeeded(k *container) bool {
	return slices.ContainsFunc(s.containers, func(other *container) bool { return other.dependsOn(k) || other != k && other.mentions(k) })
}

func (k *container) dependsOn(other *container) bool {
	return slices.ContainsFunc(k.needs, func(n need) bool { return n.name == other.name })
}

// mentions reports whether its variables or its command have the other's name where a host's would be.
func (k *container) mentions(other *container) bool {
	name := other.namePattern()
	for variable, value := range k.env {
		if regexp.MustCompile(`(?i)host|server|addr`).MatchString(variable) && slices.Contains(other.hostNames(), value) {
			return true
		}
	}
	return regexp.MustCompile(`(?m)(?://|@)` + name + `(?:$|[:/\s])[^@\s]*(?:$|\s)|(?:^|[\s=,])` + name + `:\d`).MatchString(k.settingsText())
}

func (c *converter) clash(s *stack, a, b *container) bool {
	return a != b && (c.areTwins(a, b) && len(a.ports)+len(b.ports) == 0 && s.isNeeded(a) && s.isNeeded(b) && !a.completes || slices.ContainsFunc(a.ports, func(p *port) bool {
		return slices.ContainsFunc(b.ports, func(q *port) bool { return p.number == q.number && p.udp == q.udp && p.number > 0 })
	}))
}

// dropAlternatives leaves out what a profile would start in another's place. A port is published even while its service is not started.
func (c *converter) dropAlternatives(s *stack) {
	for _, k := range slices.Backward(slices.Clone(s.containers)) {
		if !k.onDemand {
			continue
		}
		rival := slices.IndexFunc(s.containers, func(other *container) bool {
			return other != k && slices.ContainsFunc(k.ports, func(p *port) bool {
				return p.hostPort != "" && slices.ContainsFunc(other.ports, func(q *port) bool { return c.now(p.hostPort) == c.now(q.hostPort) && p.udp == q.udp })
			})
		})
		if rival < 0 || slices.ContainsFunc(s.containers, func(other *container) bool { return other.dependsOn(k) || label(other.joins) == k.name }) {
			c.note(k.setting, "it does not start by default, and so is on_demand, for `sbx service start`")
			continue
		}
		c.note(k.setting, "it is left out: it does not start by default, and another service has its port on the host")
		s.containers = slices.DeleteFunc(s.containers, func(other *container) bool { return other == k })
	}
}

// arrange puts each container in a sandbox: the first one, unless it has a port that another has too.
func (c *converter) arrange(s *stack) []*sandbox {
	c.dropAlternatives(s)
	c.findPorts(s)
	first := &sandbox{name: "dev", own: s.workplace}
	if s.workplace != nil {
		first.name = s.workplace.name
	}
	// host is the container whose network another shares, or else itself.
	host := func(k *container) *container {
		if k.joins != "" {
			return s.find(k.joins)
		}
		return k
	}
	all := []*sandbox{first}
	for _, k := range s.containers {
		if k.joins != "" {
			continue
		}
		k.sandbox = first
		if (s.workplace == nil || host(s.workplace) != k) && slices.ContainsFunc(s.containers, func(other *container) bool {
			return host(other) != k && slices.ContainsFunc(s.containers, func(mine *container) bool { return host(mine) == k && c.clash(s, mine, other) })
		}) {
			k.sandbox = &sandbox{name: k.name, own: k}
			all = append(all, k.sandbox)
		}
	}
	for _, k := range s.containers {
		k.sandbox = cmp.Or(host(k).sandbox, first)
		k.sandbox.members = append(k.sandbox.members, k)
	}
	if len(first.members) == 0 {
		all = all[1:]
	} else if first.own == nil && slices.ContainsFunc(all[1:], func(b *sandbox) bool { return b.name == first.name }) {
		first.name = first.members[0].name
	}
	c.orderStarts(s)
	c.checkReach(s)
	nameLinkedPorts(all)
	return all
}

func (k *container) waitsFor(s *stack, other *container) bool {
	seen := []*container{k}
	for i := 0; i < len(seen); i++ {
		for _, n := range seen[i].needs {
			if next := s.find(n.name); !slices.Contains(seen, next) {
				seen = append(seen, next)
			}
		}
	}
	return slices.Contains(seen, other)
}

func (b *sandbox) follows(other *sandbox) bool {
	return b == other || slices.ContainsFunc(b.after, func(earlier *sandbox) bool { return earlier.follows(other) })
}

func (c *converter) orderStarts(s *stack) {
	for _, k := range s.containers {
		for _, n := range k.needs {
			if s.find(n.name).waitsFor(s, k) {
				c.lose(n.setting, "the two wait for each other")
				k.needs = slices.DeleteFunc(slices.Clone(k.needs), func(other need) bool { return other.name == n.name })
			}
		}
	}
	// Compose lets a service fail until its database is up. Here that would fail the apply.
	for _, k := range s.containers {
		for _, other := range s.containers {
			likely := k.mentions(other) && !other.mentions(k) || k.build != nil && other.isStore() && k.reaches(other)
			if likely && !k.waitsFor(s, other) && !other.waitsFor(s, k) && !other.onDemand {
				k.needs = append(k.needs, need{name: other.name})
			}
		}
	}
	// Where sandboxes need each other, the stronger need gets its way. A proxy can start before its servers.
	strength := func(n need) int { return slices.Index([]bool{n.healthy, s.find(n.name).isStore(), true}, true) }
	for rank := range 3 {
		for _, k := range s.containers {
			for _, n := range k.needs {
				switch mine, theirs := k.sandbox, s.find(n.name).sandbox; {
				case strength(n) != rank || mine.follows(theirs):
				case !theirs.follows(mine):
					mine.after = append(mine.after, theirs)
				case n.setting != "":
					c.omit(Omission{n.setting, "their sandboxes need each other, and " + mine.name + " is created first", n.healthy})
				}
			}
		}
	}
}

func (k *container) reaches(other *container) bool {
	return slices.ContainsFunc(k.networks, func(name string) bool { return slices.Contains(other.networks, name) })
}

// checkReach reports where containers will reach each other less, or more, than they did.
func (c *converter) checkReach(s *stack) {
	for _, k := range s.containers {
		for _, other := range s.containers {
			together := k.sandbox == other.sandbox
			if k != other && together && k.joins+other.joins == "" && !k.reaches(other) {
				c.note("networks", "the services of a sandbox all reach each other")
			}
			if other.dependsOn(k) && len(k.ports) == 0 && k.serves && !k.completes {
				if together {
					c.note(k.setting, "its ports are not known. If it listens on one that another service has, add that to expose, and convert again")
				} else {
					c.lose(k.setting, "its ports are not known, so %s has no link to it: add them to expose, and convert again", other.name)
				}
			}
			if !together {
				for _, v := range k.volumes {
					if !v.external && slices.ContainsFunc(other.volumes, func(w volume) bool { return w.name == v.name }) {
						c.lose("volumes."+v.name, "services in different sandboxes each have their own")
					}
				}
			}
		}
		c.replaceAddress(s, k)
	}
}

// replaceAddress has the others of its sandbox use loopback for a container's fixed address.
func (c *converter) replaceAddress(s *stack, k *container) {
	if k.address == "" {
		return
	}
	setting, address := k.setting+".networks.*.ipv4_address", regexp.MustCompile(`\b`+regexp.QuoteMeta(k.address)+`\b`)
	c.note(setting, "a service is reached by its name, and variables in its sandbox that had %s now have 127.0.0.1", k.address)
	for _, other := range s.containers {
		for name, value := range other.env {
			if other.sandbox == k.sandbox {
				other.env[name] = address.ReplaceAllString(value, loopback)
			}
		}
		if address.MatchString(other.settingsText() + "\n" + c.configuration(other)) {
			c.lose(setting, "%s uses %s, and should use the name %s", other.name, k.address, k.name)
		}
	}
}

// linksTo reports whether the sandbox needs links to a container's ports.
func (b *sandbox) linksTo(k *container) bool {
	return k.sandbox != b && slices.ContainsFunc(b.members, func(m *container) bool { return m.reaches(k) })
}

// nameLinkedPorts labels the ports that get a block: those that are published, or that another sandbox can reach.
func nameLinkedPorts(all []*sandbox) {
	var taken []string
	for _, b := range all {
		for _, k := range b.members {
			taken = append(taken, k.name)
		}
	}
	for _, b := range all {
		for _, k := range b.members {
			linked, named := slices.ContainsFunc(all, func(from *sandbox) bool { return from.linksTo(k) }), false
			for _, p := range k.ports {
				if !p.publish && !linked {
					continue
				}
				if p.label, p.linked = k.name, linked && !p.udp; named || p.udp {
					stem := k.name + "-" + strings.Trim(regexp.MustCompile(opens+`\d+`+closes).ReplaceAllString(p.target, "port")+map[bool]string{true: "-udp"}[p.udp], "-")
					p.label = stem
					for n := 2; slices.Contains(taken, p.label); n++ {
						p.label = stem + "-" + strconv.Itoa(n)
					}
					taken = append(taken, p.label)
				}
				named = named || !p.udp
			}
		}
	}
}
