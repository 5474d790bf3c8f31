package convert

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/format"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/tailscale/hujson"
	"mvdan.cc/sh/v3/syntax"

	"github.com/sbx-provisioner/sbx/internal/starter/draft"
)

// A devcontainer is a devcontainer.json, while it is read.
type devcontainer struct {
	node
	dir     string // of the file
	project string // the folder that an editor would open
	folder  string // where that is in the container
}

func parseJSONC(name string) (model, error) {
	content, err := readFile(name)
	if err != nil {
		return nil, err
	}
	// The parser wants a last comment to end its line.
	if content, err = hujson.Standardize(append(content, '\n')); err != nil {
		return nil, errors.New(strings.TrimPrefix(err.Error(), "hujson: "))
	}
	var m model
	if json.Unmarshal(content, &m) != nil || m == nil {
		return nil, errors.New("it is not a devcontainer.json, which is an object")
	}
	return m, nil
}

func (c *converter) readDevcontainer(names []string) (*stack, error) {
	if len(names) > 1 {
		return nil, errors.New("a devcontainer.json is converted by itself, and names its own Compose files")
	}
	name := fromHere(names[0])
	if _, err := os.Stat(name); err != nil && name == "devcontainer.json" {
		for _, usual := range []string{".devcontainer.json", ".devcontainer/devcontainer.json"} {
			if _, err := os.Stat(usual); err == nil {
				name = usual
			}
		}
	}
	m, err := parseJSONC(name)
	if err != nil {
		return nil, err
	}
	c.sources = append(c.sources, name)
	d := &devcontainer{node: node{c: c, value: m}, dir: filepath.Dir(name)}
	d.project = d.dir
	for _, up := range []string{".", ".."} {
		if whole, _ := filepath.Abs(filepath.Join(d.dir, up)); filepath.Base(whole) == ".devcontainer" {
			d.project = fromHere(filepath.Dir(whole))
		}
	}
	d.folder = cmp.Or(d.expand(d.peek("workspaceFolder").text()), "/workspaces/"+d.basename())
	d.expandAll(m)

	read := d.single
	if d.peek("dockerComposeFile").exists() {
		read = d.composed
	}
	s, err := read()
	if err != nil {
		return nil, err
	}
	k := s.workplace
	k.user = cmp.Or(d.take("containerUser").text(), k.user)
	s.workdir, s.user = d.folder, d.take("remoteUser").text()
	k.capabilities = append(k.capabilities, d.take("capAdd").texts()...)
	s.isDevcontainer, s.description = true, d.take("name").text()
	if _, err := os.Stat(filepath.Join(d.project, ".git")); err == nil && k.workspace != nil && k.workspace.source == d.project {
		s.history = true
	}
	for _, key := range []string{"$schema", "workspaceFolder", "init", "overrideCommand"} {
		d.take(key) // read already, or as every sandbox is
	}
	features := d.take("features")
	for _, id := range features.keys() {
		c.lose("features."+id, "features are not installed. Add it to the image, or to a setup step with user = \"root\"")
	}
	d.take("overrideFeatureInstallOrder")
	if command := d.take("initializeCommand"); command.exists() {
		c.lose(command.path, "sbx runs nothing on the host: run it before `sbx apply`")
	}
	d.environment(s)
	d.mounts(k)
	d.ports(s)
	d.commands(s)
	return s, nil
}

func (d *devcontainer) basename() string {
	whole, _ := filepath.Abs(d.project) // it only gives a default name
	return filepath.Base(whole)
}

func (d *devcontainer) expandAll(value any) any {
	switch value := value.(type) {
	case string:
		return d.expand(value)
	case model:
		for key, item := range value {
			value[key] = d.expandAll(item)
		}
	case []any:
		for i, item := range value {
			value[i] = d.expandAll(item)
		}
	}
	return value
}

// expand replaces or marks the specification's variables. Any other ${…} is the shell's.
func (d *devcontainer) expand(text string) string {
	return regexp.MustCompile(`\$\{[^{}]*}`).ReplaceAllStringFunc(text, func(source string) string {
		kind, rest, _ := strings.Cut(source[2:len(source)-1], ":")
		name, fallback, _ := strings.Cut(rest, ":")
		switch kind {
		case "localEnv", "env":
			now, set := d.c.lookupEnv(name)
			if !set {
				now = fallback
			}
			return d.c.mark(&variable{source: source, name: name, fallback: fallback, now: now, secret: looksSecret(name), expr: func() draft.Expr {
				return draft.Call("env", draft.Quote(name), draft.Quote(fallback))
			}})
		case "localWorkspaceFolder":
			now, _ := filepath.Abs(d.project)
			return d.c.mark(&variable{source: source, now: now, expr: func() draft.Expr {
				if d.project == "." {
					return "path.root"
				}
				return draft.Call("abspath", draft.Quote(d.project))
			}})
		case "localWorkspaceFolderBasename":
			return d.basename()
		case "containerWorkspaceFolder":
			return d.folder
		case "containerWorkspaceFolderBasename":
			return path.Base(d.folder)
		case "devcontainerId": // a cache is the project's own already
			return "dev"
		default:
			return source
		}
	})
}

func (d *devcontainer) path(name string) string {
	if filepath.IsAbs(d.c.now(name)) {
		return name
	}
	return filepath.Join(d.dir, name)
}

func (d *devcontainer) single() (*stack, error) {
	c := d.c
	k := &container{name: "dev", image: d.take("image").text(), env: map[string]string{}, hosts: map[string]string{}, limits: map[string]string{}}
	settings := d.take("build")
	if dockerfile := cmp.Or(settings.take("dockerfile").text(), d.take("dockerFile").text()); dockerfile != "" {
		k.build = &build{context: d.path(cmp.Or(settings.take("context").text(), d.take("context").text(), ".")), target: settings.take("target").text(), args: map[string]string{}}
		from, _ := filepath.Abs(c.now(k.build.context))
		to, _ := filepath.Abs(c.now(d.path(dockerfile)))
		k.build.dockerfile, _ = filepath.Rel(from, to) // both are absolute
		for name, value := range settings.take("args").pairs() {
			k.build.args[name] = value.text()
		}
	} else if k.image == "" {
		return nil, errors.New("it has no image, build.dockerfile or dockerComposeFile")
	}
	k.workspace = &bind{setting: "workspaceMount", source: d.project, target: "/workspaces/" + d.basename()}
	if mount := d.take("workspaceMount"); mount.text() != "" {
		fields := mountFields(mount)
		k.workspace.target = cmp.Or(fields["target"], d.folder)
		if fields["type"] == "volume" || strings.Contains(strings.ToLower(c.source(fields["source"])), "env:") {
			c.note(mount.path, "the project's folder takes the place of %s", fields["source"])
		} else {
			k.workspace.source = fromHere(c.now(fields["source"]))
		}
	} else if _, inside := within(k.workspace.target, d.folder); !inside {
		k.workspace.target = d.folder
	}
	if override := d.peek("overrideCommand"); override.isFalse() {
		c.lose(override.path, "a sandbox does not run its image's command: add a service block for it")
	}
	d.runArgs(k)
	return &stack{containers: []*container{k}, workplace: k}, nil
}

func (d *devcontainer) composed() (*stack, error) {
	var files []string
	for _, file := range d.take("dockerComposeFile").texts() {
		files = append(files, d.c.now(d.path(file)))
	}
	if len(files) == 0 {
		return nil, errors.New("dockerComposeFile names no file")
	}
	s, err := d.c.readServices(files)
	if err != nil {
		return nil, err
	}
	name := d.take("service").text()
	if s.workplace = s.find(name); s.workplace == nil {
		return nil, fmt.Errorf("service must be one of %s, and %q is not", strings.Join(files, ", "), name)
	}
	k := s.workplace
	k.onDemand = false
	if k.workspace, _ = d.c.code(k); k.workspace == nil {
		for i, b := range k.binds {
			if _, inside := within(d.c.now(b.target), d.c.now(d.folder)); inside {
				k.workspace = &k.binds[i]
			}
		}
	}
	if !d.peek("workspaceFolder").exists() {
		d.folder = ""
	}
	if k.idles() || d.peek("overrideCommand").isTrue() || k.command == nil && k.entrypoint == nil && len(k.ports) == 0 {
		d.c.onlyWait(k)
	}
	if chosen := d.take("runServices"); chosen.exists() {
		wanted := []*container{k}
		for _, name := range chosen.texts() {
			wanted = append(wanted, cmp.Or(s.find(name), k))
		}
		for _, other := range s.containers {
			other.onDemand = !slices.ContainsFunc(wanted, func(w *container) bool { return w.waitsFor(s, other) || label(w.joins) == other.name })
		}
	}
	return s, nil
}

func (d *devcontainer) environment(s *stack) {
	k := s.workplace
	for _, key := range []string{"containerEnv", "remoteEnv"} {
		pairs, earlier := d.take(key).pairs(), maps.Clone(k.env)
		for _, name := range slices.Sorted(maps.Keys(pairs)) {
			setting := pairs[name]
			value := regexp.MustCompile(`\$\{containerEnv:(\w+)(:[^}]*)?}`).ReplaceAllStringFunc(setting.text(), func(source string) string {
				return cmp.Or(earlier[leadingName(strings.TrimPrefix(source, "${containerEnv:"))], source)
			})
			before, after, extends := strings.Cut(value, "${containerEnv:PATH}")
			switch {
			case !setting.exists():
				delete(k.env, name)
			case name == "PATH" && extends && !strings.Contains(before+after, "${containerEnv:"):
				s.path = strings.FieldsFunc(before+after, func(r rune) bool { return r == ':' })
				if after != "" {
					d.c.note(setting.path, "its folders come before the image's")
				}
			case strings.Contains(value, "${containerEnv:"):
				d.c.lose(setting.path, "a variable cannot refer to one of the image's")
			default:
				k.env[name] = value
			}
		}
	}
	for _, name := range d.take("secrets").keys() {
		k.env[name] = d.c.mark(&variable{source: name, secret: true, expr: func() draft.Expr { return draft.Call("env", draft.Quote(name), draft.Null) }})
	}
}

// mountFields reads a mount that is an object, or a value of Docker's --mount.
func mountFields(n node) map[string]string {
	fields := map[string]string{}
	if n.isMapping() {
		for _, key := range n.keys() {
			fields[key] = n.peek(key).text()
		}
		return fields
	}
	for field := range strings.SplitSeq(n.text(), ",") {
		key, value, _ := strings.Cut(strings.TrimSpace(field), "=")
		key = cmp.Or(map[string]string{"src": "source", "dst": "target", "destination": "target", "ro": "readonly"}[key], key)
		fields[key] = cmp.Or(value, "true")
	}
	return fields
}

func (d *devcontainer) mounts(k *container) {
	for _, item := range d.take("mounts").items() {
		d.mount(k, item.path, mountFields(item))
	}
}

func (d *devcontainer) mount(k *container, setting string, fields map[string]string) {
	source, target, readOnly := fields["source"], fields["target"], fields["readonly"] == "true" || fields["readonly"] == "1"
	switch kind := cmp.Or(fields["type"], "volume"); {
	case target == "":
		d.c.lose(setting, "it has no target")
	case kind == "bind":
		k.binds = append(k.binds, bind{setting: setting, source: source, target: target, readOnly: readOnly})
	case kind == "volume":
		k.volumes = append(k.volumes, volume{setting: setting, name: cmp.Or(source, path.Base(target)), target: target, readOnly: readOnly, anonymous: source == ""})
	case kind == "tmpfs":
		k.tmpfs = append(k.tmpfs, tmpfs{target: target})
	default:
		d.c.lose(setting, "sbx has no mounts of type %s", kind)
	}
	for key := range fields {
		if !slices.Contains([]string{"type", "source", "target", "readonly", "consistency"}, key) {
			d.c.note(setting, "its option %s is left out", key)
		}
	}
}

// runArgs reads the flags of `docker run` that sbx has a setting for.
func (d *devcontainer) runArgs(k *container) {
	c, args := d.c, d.take("runArgs").texts()
	for i := 0; i < len(args); i++ {
		flag, value, joined := strings.Cut(args[i], "=")
		if !joined && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
			i++
			value = args[i]
		}
		setting := node{c, "runArgs " + flag, value}
		switch flag {
		case "--init", "--rm":
		case "--name", "--hostname", "--label", "-l", "--ulimit":
			c.note(setting.path, "sbx names and configures the container")
		case "--cap-add":
			k.capabilities = append(k.capabilities, value)
		case "--group-add":
			k.groups = append(k.groups, value)
		case "--shm-size":
			k.shmSize = c.size(setting)
		case "--memory", "-m":
			k.limits["memory"] = c.size(setting)
		case "--cpus":
			k.limits["cpu"] = value
		case "--platform":
			k.platform = value
		case "--user", "-u":
			k.user = value
		case "--add-host":
			if at := strings.IndexAny(value, "=:"); at > 0 {
				k.hosts[value[:at]] = value[at+1:]
			}
		case "--env-file":
			k.envFiles = append(k.envFiles, envFile{path: loader{scope: scope{c: c}, dir: d.project}.path(value)})
		case "--env", "-e":
			name, text, assigned := strings.Cut(value, "=")
			if k.env[name] = text; !assigned {
				k.env[name] = d.expand("${localEnv:" + name + "}")
			}
		case "--publish", "-p":
			d.publish(k, setting)
		case "--mount":
			d.mount(k, setting.path, mountFields(setting))
		case "--volume", "-v":
			v, _ := format.ParseVolume(value) // a bad one has no target
			if strings.HasPrefix(c.now(v.Source), "/") {
				v.Type = "bind"
			}
			d.mount(k, setting.path, map[string]string{"type": v.Type, "source": v.Source, "target": v.Target, "readonly": strconv.FormatBool(v.ReadOnly)})
		default:
			c.lose(setting.path, "sbx has no such setting here")
		}
	}
}

// publish adds a port, given as a number or as a value of Docker's --publish.
func (d *devcontainer) publish(k *container, n node) {
	text := n.fixed()
	if !strings.Contains(text, ":") {
		text += ":" + text
	}
	parsed, err := types.ParsePortConfig(text)
	if err != nil {
		n.mustBe("a port")
	}
	for _, p := range parsed {
		added := &port{target: fmt.Sprint(p.Target), number: int(p.Target), udp: p.Protocol == "udp", publish: true, hostIP: cmp.Or(p.HostIP, loopback), hostPort: p.Published}
		switch at := slices.IndexFunc(k.ports, func(q *port) bool { return q.number == added.number && q.udp == added.udp }); {
		case at < 0:
			k.ports = append(k.ports, added)
		case !k.ports[at].publish:
			k.ports[at] = added
		}
	}
}

func (d *devcontainer) ports(s *stack) {
	for _, item := range d.take("appPort").items() {
		d.publish(s.workplace, item)
	}
	for _, item := range d.take("forwardPorts").items() {
		k := s.workplace
		if host, number, found := strings.Cut(item.text(), ":"); found {
			if item.value = number; host != "localhost" && host != loopback {
				k = s.find(host)
			}
		} else if number, _ := strconv.Atoi(host); k.joins != "" && slices.Contains(usualPorts(s.find(k.joins).image), strconv.Itoa(number)) {
			k = s.find(k.joins) // they share a network, and it is that one's
		}
		if k == nil {
			d.c.lose(item.path, "its host is no service of the project")
		} else {
			d.publish(k, item)
		}
	}
}

// commands makes setup steps of the create commands. Services start after setup, so with any the last one is a hook.
func (d *devcontainer) commands(s *stack) {
	for _, event := range []struct{ key, name string }{
		{"onCreateCommand", "on-create"}, {"updateContentCommand", "update-content"}, {"postCreateCommand", "post-create"}, {"postStartCommand", ""},
	} {
		setting := d.take(event.key)
		parts := map[string]node{event.name: setting}
		if setting.isMapping() {
			parts = map[string]node{}
			for name, part := range setting.pairs() {
				parts[label(event.name+"-"+name)] = part
			}
			if len(parts) > 1 {
				d.c.note(setting.path, "its commands run one after another")
			}
		}
		for _, name := range slices.Sorted(maps.Keys(parts)) {
			var run command
			if part := parts[name]; part.isList() {
				run.argv = part.texts()
			} else {
				run.line = part.text()
			}
			if run.words() == nil {
				continue
			}
			if regexp.MustCompile(`(^|[\s;&|(])sudo\s`).MatchString(strings.Join(run.words(), " ")) && !slices.Contains([]string{"", "root"}, cmp.Or(s.user, s.workplace.user)) {
				d.c.lose(parts[name].path, "sudo gains nothing in a sandbox: move that part to a setup step with user = \"root\"")
			}
			if event.name == "" {
				d.c.note(setting.path, "it runs once, as the last step of creation, and must end")
			}
			if event.name == "" || event.key == "postCreateCommand" && slices.ContainsFunc(s.containers, func(k *container) bool { return k.serves }) {
				s.onReady = append(s.onReady, run)
			} else {
				s.steps = append(s.steps, step{name, run})
			}
		}
	}
}

// inSequence returns one command that runs each of several, until one fails.
func inSequence(commands []command) command {
	if len(commands) == 1 {
		return commands[0]
	}
	var lines []string
	for _, c := range commands {
		var words []string
		for _, word := range c.words() {
			quoted, err := syntax.Quote(word, syntax.LangPOSIX)
			if err != nil { // it has a line break, or a variable's marks
				quoted = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
			}
			words = append(words, quoted)
		}
		lines = append(lines, strings.Join(words, " "))
	}
	return command{line: strings.Join(lines, " && ")}
}
