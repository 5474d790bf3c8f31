package convert

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/go-units"

	"github.com/sbx-provisioner/sbx/internal/starter/draft"
)

// A project is the whole of some Compose files, while its services are read.
type project struct {
	scope
	root      node
	consulted []func() // take the keys that have been read of declarations
}

func (c *converter) readCompose(files []string) (*stack, error) {
	s, err := c.readServices(withOverride(files))
	if err == nil {
		c.chooseWorkplace(s)
	}
	return s, err
}

// fromHere returns a path as one from the current folder, so that the configuration can move with the project.
func fromHere(name string) string {
	here, err := os.Getwd()
	if relative, relErr := filepath.Rel(here, name); err == nil && relErr == nil {
		return relative
	}
	return filepath.Clean(name)
}

func (c *converter) readServices(given []string) (*stack, error) {
	var files []string
	for _, file := range given {
		files = append(files, fromHere(file))
	}
	c.sources = append(c.sources, files...)
	dir := filepath.Dir(files[0])
	whole, _ := filepath.Abs(dir) // it only gives a default name
	c.projectName = strings.ToLower(label(filepath.Base(whole)))
	variables, err := scope{c: c}.with(filepath.Join(dir, ".env"))
	if err != nil {
		return nil, err
	}
	m, err := loader{scope: variables, dir: dir}.load(files)
	if err != nil {
		return nil, err
	}
	p := &project{scope: variables, root: node{c: c, value: m}}
	services := p.root.take("services")
	names := services.keys()
	if len(names) == 0 {
		return nil, errors.New("it has no services")
	}
	slices.SortStableFunc(names, func(a, b string) int { return slices.Index(c.order, a) - slices.Index(c.order, b) })

	s := new(stack)
	for _, name := range names {
		if s.find(name) != nil {
			return nil, fmt.Errorf("two services would be named %s; rename one", label(name))
		}
		s.containers = append(s.containers, p.container(name, services.peek(name)))
	}
	for _, name := range names {
		p.relate(s, s.find(name), services.peek(name))
	}
	c.shareBuilds(s)
	for _, take := range p.consulted {
		take()
	}
	// These are read where a service uses them. One that none uses means nothing to Compose either.
	for _, key := range []string{"version", "name", "volumes", "networks", "secrets", "configs"} {
		p.root.take(key)
	}
	return s, nil
}

func (p *project) container(name string, n node) *container {
	c := p.c
	k := &container{
		name: label(name), setting: n.path, serves: true,
		image: n.take("image").text(), platform: n.take("platform").text(),
		entrypoint: c.argv(n.take("entrypoint")), command: c.argv(n.take("command")),
		user: n.take("user").text(), workdir: n.take("working_dir").text(),
		env: p.assignments(n.take("environment")), labels: map[string]string{}, hosts: map[string]string{},
		capabilities: n.take("cap_add").texts(), groups: n.take("group_add").texts(), shmSize: c.size(n.take("shm_size")),
		terminal: n.peek("tty").isTrue() || n.peek("stdin_open").isTrue(),
	}
	k.alias(name)
	k.alias(n.take("container_name").text())
	if hostname := n.take("hostname"); hostname.exists() {
		k.alias(hostname.text())
		c.note(hostname.path, "the name resolves, but programs that ask for their own host name get the sandbox's")
	}
	n.take("init") // sbx's own process is PID 1
	if k.build = p.build(n.take("build")); k.build == nil && k.image == "" {
		if !n.peek("provider").exists() {
			n.mustBe("a service with an image or a build")
		}
		k.serves = false
	}
	switch policy := n.take("pull_policy"); policy.fixed() {
	case "always", "never":
		if k.pull = policy.fixed(); k.build != nil && k.pull == "always" {
			c.note(policy.path, "the image is built, and not pulled")
		}
	case "", "missing", "if_not_present", "build":
	default:
		c.note(policy.path, "an image is pulled when it is missing")
	}
	for _, file := range n.take("env_file").items() {
		k.envFiles = append(k.envFiles, envFile{file.take("path").text(), file.take("required").isFalse(), &p.scope})
	}
	for name, value := range n.take("labels").pairs() {
		k.labels[c.byDefault(name)] = value.text()
	}
	for name, value := range n.take("extra_hosts").pairs() {
		if value.exists() {
			if k.hosts[name] = strings.Trim(cmp.Or(value.texts()...), "[]"); len(value.texts()) > 1 {
				c.note(value.path, "a name has only its first address")
			}
		} else if name, address, found := strings.Cut(name, ":"); found {
			k.hosts[name] = strings.Trim(address, "[]")
		} else {
			value.mustBe("NAME=ADDRESS")
		}
	}
	active, _ := p.lookup("COMPOSE_PROFILES")
	profiles := n.take("profiles").texts()
	k.onDemand = profiles != nil && !slices.ContainsFunc(strings.Split(active, ","), func(name string) bool { return name == "*" || slices.Contains(profiles, name) })
	p.restartAndLimits(k, n)
	p.healthcheck(k, n.take("healthcheck"))
	p.ports(k, n)
	p.networks(k, n)
	p.storage(k, n)
	return k
}

// assignments reads variables or build arguments. A name by itself takes its value from outside.
func (p *project) assignments(n node) map[string]string {
	values, pairs := map[string]string{}, n.pairs()
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		switch value := pairs[name]; {
		case hasVariable(name):
			p.c.lose(value.path, "a name cannot depend on a variable")
		case value.exists():
			values[name] = value.text()
		default:
			values[name] = p.inherit(name)
		}
	}
	return values
}

// argv splits a string as Compose does, which is with no shell.
func (c *converter) argv(n node) []string {
	line, isLine := n.value.(string)
	if !isLine {
		if !n.exists() {
			return nil
		}
		return append([]string{}, n.texts()...)
	}
	words := types.ShellCommand{}
	if err := words.DecodeMapstructure(line); err != nil {
		n.mustBe("a command with its quotes closed")
	}
	for i, word := range words {
		// Compose splits after it substitutes, so a variable with no quotes can be any number of words.
		if around, variables := c.split(word); len(variables) == 1 && around[0]+around[1] == "" && slices.Contains(strings.Fields(line), word) {
			v := *variables[0]
			v.words = true
			words[i] = c.mark(&v)
		}
	}
	return append([]string{}, words...)
}

// words returns an argv.
func (c *converter) words(argv []string) draft.Expr {
	items, nested := make([]draft.Expr, len(argv)), false
	for i, word := range argv {
		items[i] = c.quote(word)
		if _, variables := c.split(word); len(variables) == 1 && variables[0].words {
			items[i], nested = draft.Call("regexall", draft.Quote(`\S+`), items[i]), true
		}
	}
	if nested {
		return draft.Call("flatten", draft.List(items...))
	}
	return draft.List(items...)
}

func (c *converter) size(n node) string {
	text := n.text()
	if text == "" || hasVariable(text) {
		return text
	}
	size, err := units.RAMInBytes(text)
	if err != nil {
		n.mustBe("a size, such as 512m")
	}
	for i, unit := range []string{"GiB", "MiB"} {
		if shift := 30 - 10*i; size%(1<<shift) == 0 {
			return fmt.Sprint(size>>shift, unit)
		}
	}
	return fmt.Sprint((size+1023)>>10, "KiB")
}

func (p *project) build(n node) *build {
	if !n.exists() {
		return nil
	}
	dir := n.take(defaultContext).text()
	b := &build{context: cmp.Or(n.take("context").text(), dir), dockerfile: n.take("dockerfile").text(), target: n.take("target").text(), args: p.assignments(n.take("args"))}
	if isRemote(p.c.now(b.context)) {
		p.c.lose(n.path+".context", "sbx builds from a folder: clone the repository, and name that")
		b.context = "."
	}
	if pull := n.take("pull"); pull.isTrue() {
		p.c.note(pull.path, `base images are pulled when they are missing, unless you set pull = "always"`)
	}
	p.c.inspect(b)
	return b
}

// shareBuilds gives a build to the services that name its image, which no registry need have.
func (c *converter) shareBuilds(s *stack) {
	name := func(k *container) string { return strings.TrimSuffix(c.source(k.image), ":latest") }
	builders := slices.DeleteFunc(slices.Clone(s.containers), func(k *container) bool { return k.build == nil || k.image == "" })
	for _, builder := range builders {
		c.note(builder.setting+".image", "it is built, under a name of sbx's own")
		for _, k := range s.containers {
			if k.build == nil && name(k) == name(builder) {
				k.build = builder.build
			}
		}
	}
}

func (p *project) restartAndLimits(k *container, n node) {
	c, deploy := p.c, n.take("deploy")
	restart, policy := n.take("restart"), deploy.take("restart_policy")
	k.restarts = !slices.Contains([]string{"", "no", "false"}, restart.fixed()) || policy.exists() && policy.peek("condition").fixed() != "none"
	if k.restarts && restart.fixed() != "on-failure" {
		c.note("restart", "a service is restarted when it fails, but not when it exits with 0, or after the engine restarts")
	}
	deploy.take("mode")
	for _, replicas := range []node{n.take("scale"), deploy.take("replicas")} {
		if count := replicas.fixed(); count == "0" {
			k.onDemand = true
		} else if count != "" && count != "1" {
			c.note(replicas.path, "one copy runs")
		}
	}
	resources := deploy.take("resources")
	limits, reserved := resources.take("limits"), resources.take("reservations")
	k.limits = map[string]string{
		"cpu":    cmp.Or(limits.take("cpus").text(), n.take("cpus").text()),
		"memory": cmp.Or(c.size(limits.take("memory")), c.size(n.take("mem_limit"))),
		"pids":   cmp.Or(limits.take("pids").text(), n.take("pids_limit").text()),
	}
	maps.DeleteFunc(k.limits, func(_, limit string) bool {
		number, err := strconv.ParseFloat(limit, 64)
		return limit == "" || limit == "0GiB" || err == nil && number <= 0
	})
	for _, amount := range []node{reserved.take("cpus"), reserved.take("memory")} {
		if amount.exists() {
			c.note(amount.path, "sbx reserves nothing")
		}
	}
}

func (p *project) healthcheck(k *container, n node) {
	duration := func(key string, otherwise time.Duration) time.Duration {
		var d types.Duration
		if setting := n.take(key); setting.fixed() == "" {
			return otherwise
		} else if d.DecodeMapstructure(setting.fixed()) != nil {
			setting.mustBe("a duration, such as 10s")
		}
		return time.Duration(d)
	}
	retries, err := strconv.Atoi(n.take("retries").fixed())
	if err != nil {
		retries = 3
	}
	// sbx asks at its own pace, for as long as Compose would.
	k.patience = duration("start_period", 0) + time.Duration(max(retries, 1))*(duration("interval", 30*time.Second)+duration("timeout", 0))
	n.take("start_interval")
	test := n.take("test")
	switch words := test.texts(); {
	case n.take("disable").isTrue() || len(words) > 0 && words[0] == "NONE":
	case len(words) == 0 && n.exists() && k.build != nil:
		k.health = k.build.stage.health
	case len(words) == 0 && n.exists():
		p.c.note(n.path, "the image's own check is not run")
	case len(words) == 0:
	case !test.isList():
		k.health.line = words[0]
	case words[0] == "CMD-SHELL":
		k.health.line = strings.Join(words[1:], " ")
	case words[0] == "CMD":
		k.health.argv = words[1:]
	default:
		test.mustBe("a string, or a list that starts with CMD, CMD-SHELL or NONE")
	}
}

func (p *project) ports(k *container, n node) {
	c := p.c
	for _, item := range n.take("ports").items() {
		target, protocol := item.take("target").text(), cmp.Or(item.take("protocol").fixed(), "tcp")
		published := &port{target: target, udp: protocol == "udp", certain: true, publish: true, hostIP: item.take("host_ip").text(), hostPort: item.take("published").text()}
		published.number, _ = strconv.Atoi(c.now(target))
		for _, key := range []string{"mode", "name", "app_protocol"} {
			item.take(key) // for a cluster, or for people
		}
		if first, _, isRange := strings.Cut(published.hostPort, "-"); isRange {
			published.hostPort = first
			c.note(item.path, "it is published at the first port of the range")
		}
		if published.hostPort == "0" {
			published.hostPort = ""
		}
		switch {
		case protocol != "tcp" && protocol != "udp":
			c.lose(item.path, "sbx has no %s ports", protocol)
		case target == "":
		case published.number <= 0 && !hasVariable(target):
			item.mustBe("a port")
		default:
			k.ports = append(k.ports, published)
		}
	}
	for _, item := range n.take("expose").items() {
		c.expose(k, item.text(), false)
	}
}

func (p *project) networks(k *container, n node) {
	c, mode := p.c, n.take("network_mode")
	switch value := mode.fixed(); {
	case strings.HasPrefix(value, "service:"):
		k.joins = strings.TrimPrefix(value, "service:")
	case value == "none":
		k.offline = true
		return
	case value == "host":
		c.lose(mode.path, "a sandbox has a network of its own: add a port block for each port that the host needs")
	case value != "" && value != "bridge" && value != "default":
		c.lose(mode.path, "a sandbox has a network of its own")
	}
	joined := n.take("networks")
	if k.networks = joined.keys(); len(k.networks) == 0 {
		k.networks = []string{"default"}
	}
	k.offline = true
	for _, name := range k.networks {
		for _, alias := range joined.peek(name).take("aliases").texts() {
			k.alias(alias)
		}
		k.address = cmp.Or(k.address, joined.peek(name).take("ipv4_address").text())

		network := p.root.peek("networks").peek(name)
		if !p.consult(network, "internal").isTrue() {
			k.offline = false
		}
		if external := network.take("external"); external.isTrue() {
			c.lose(external.path, "a sandbox joins no network of the engine's: other projects' containers are reached at the ports that they publish")
		}
		if driver := network.take("driver"); driver.exists() && driver.text() != "bridge" && driver.text() != "overlay" {
			c.lose(driver.path, "sbx makes no network")
		}
	}
}

// relate reads what one service says of the others.
func (p *project) relate(s *stack, k *container, n node) {
	other := func(at node, name string) *container {
		found := s.find(name)
		if found == nil {
			at.mustBe("a service of the project, which " + name + " is not")
		}
		return found
	}
	dependencies := n.take("depends_on")
	for _, name := range dependencies.keys() {
		dependency := dependencies.peek(name)
		condition := dependency.take("condition").fixed()
		if dependency.take("restart").isTrue() {
			p.c.note(dependency.path+".restart", "each service restarts alone")
		}
		if found := s.find(name); dependency.take("required").isFalse() && (found == nil || found.onDemand) {
			p.c.note(dependency.path, "it is optional, and is not started")
		} else if found = other(dependency, name); found != nil {
			found.completes = found.completes || condition == "service_completed_successfully"
			k.needs = append(k.needs, need{dependency.path, found.name, condition != "service_started"})
		}
	}
	for _, link := range n.take("links").items() {
		name, alias, _ := strings.Cut(link.fixed(), ":")
		if found := other(link, name); found != nil {
			found.alias(alias)
			k.needs = append(k.needs, need{link.path, found.name, false})
		}
	}
	if k.joins != "" && other(n.peek("network_mode"), k.joins) == nil {
		k.joins = ""
	}
}
