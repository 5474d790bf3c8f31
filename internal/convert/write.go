package convert

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/starter/draft"
)

// A writer turns a stack into blocks.
type writer struct {
	*converter
	*stack
	sandboxes []*sandbox
	policies  map[string]*draft.Body
}

func (c *converter) write(s *stack) []byte {
	w := &writer{converter: c, stack: s, sandboxes: c.arrange(s), policies: map[string]*draft.Body{}}
	bodies := make([]*draft.Body, len(w.sandboxes))
	for i, b := range w.sandboxes {
		bodies[i] = w.sandbox(b)
	}
	c.reportTheRest()
	slices.SortStableFunc(c.leftOut, func(a, b Omission) int { return strings.Compare(a.String(), b.String()) })

	var file draft.Body
	file.Preface(fmt.Sprintf("Converted from %s.\n\"sbx apply\" starts it, \"sbx shell %s\" enters it, and \"sbx destroy\" removes it.", strings.Join(c.sources, ", "), w.sandboxes[0].name))
	for _, essential := range []bool{true, false} {
		if list := Describe(c.leftOut, essential); list != "" {
			file.Preface(list)
		}
	}
	if len(c.locals) > 0 {
		locals := file.Block("locals")
		for _, l := range c.locals {
			if l.comment != "" {
				locals.Comment(l.comment)
			}
			locals.Set(l.name, l.value)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(w.policies)) {
		file.Add(w.policies[name], "policy", name)
	}
	for i, b := range w.sandboxes {
		switch {
		case b.own == nil:
			file.Comment("No service is a place to work in, so this has sbx's default image. To run your tests here, set one that has your tools.")
		case b.own != s.workplace:
			file.Comment("A sandbox of its own, since another service listens on the same port.")
		}
		file.Add(bodies[i], "sandbox", b.name)
	}
	return file.Bytes()
}

func (w *writer) sandbox(b *sandbox) *draft.Body {
	body, docker := new(draft.Body), new(draft.Body)
	isWorkplace := b.own != nil && b.own == w.workplace
	if isWorkplace {
		body.Set("description", w.expr(w.description))
	}
	body.Set("backend", draft.Quote("docker")).Set("policy", w.policy(b))
	var after []draft.Expr
	for _, earlier := range b.after {
		after = append(after, draft.Expr("sandbox."+earlier.name))
	}
	body.Set("depends_on", draft.List(after...))

	hosts := map[string]string{}
	for _, k := range b.members {
		maps.Copy(hosts, k.hosts)
	}
	if b.own != nil {
		w.image(docker, b.own)
		body.Add(docker, "config", "docker")
	}
	switch {
	case isWorkplace:
		w.placeToWork(body, docker, b.own)
		if !b.own.serves && len(b.members) > 1 { // it is no service, so its names would not resolve
			for _, name := range b.own.hostNames() {
				hosts[w.byDefault(name)] = loopback
			}
		}
	case b.own == nil:
		w.copyOf(body, ".")
	}
	if docker.Set("extra_hosts", w.table(hosts)); b.own == nil && !docker.IsEmpty() {
		body.Add(docker, "config", "docker")
	}

	for _, k := range w.startOrder(b) {
		w.service(body, k)
	}
	if isWorkplace && len(w.onReady) > 0 {
		body.Block("hook", "on_ready").Set("run", w.command(inSequence(w.onReady)))
	}
	for _, k := range b.members {
		for _, p := range k.ports {
			w.port(body, k, p)
		}
	}
	for _, k := range w.containers {
		if b.linksTo(k) {
			w.links(body, k)
		}
	}
	return body
}

// startOrder has the services that others need before those, and otherwise images before builds, which are likelier to need them.
func (w *writer) startOrder(b *sandbox) (ordered []*container) {
	var visit func(k *container)
	visit = func(k *container) {
		if k.sandbox != b || !k.serves || slices.Contains(ordered, k) {
			return
		}
		for _, n := range k.needs {
			visit(w.find(n.name))
		}
		ordered = append(ordered, k)
	}
	for _, built := range []bool{false, true} {
		for _, k := range b.members {
			if (k.build != nil || len(k.needs) > 0) == built {
				visit(k)
			}
		}
	}
	return ordered
}

func (b *sandbox) isOnline() bool {
	return slices.ContainsFunc(b.members, func(k *container) bool { return !k.offline })
}

func (w *writer) policy(b *sandbox) draft.Expr {
	var body, limits draft.Body
	for _, kind := range []string{"cpu", "memory", "pids"} {
		limit := b.members[0].limits[kind]
		if slices.ContainsFunc(b.members, func(k *container) bool { return k.limits[kind] != limit }) {
			for _, k := range b.members {
				if k.limits[kind] != "" {
					w.note(k.setting, "its %s limit of %s is left out, since the services of a sandbox all have the same limits", kind, k.limits[kind])
				}
			}
		} else if number, err := strconv.ParseFloat(limit, 64); err == nil {
			limits.Set(kind, draft.Expr(strconv.FormatFloat(number, 'f', -1, 64)))
		} else if kind == "memory" {
			limits.Set(kind, w.expr(limit))
		} else {
			limits.Set(kind, w.number(limit))
		}
	}
	name := "online"
	if b.isOnline() {
		body.Block("network").Set("mode", draft.Quote("open"))
		for _, k := range b.members {
			if k.offline {
				w.note(k.setting, "it had no route out, and now has its sandbox's open network")
			}
		}
	}
	if !limits.IsEmpty() {
		body.Add(&limits, "limits")
		name = b.name + "-limits"
	}
	if body.IsEmpty() {
		return ""
	}
	w.policies[name] = &body
	return draft.Expr("policy." + name)
}

func (w *writer) image(docker *draft.Body, k *container) {
	if k.build == nil {
		docker.Set("image", w.expr(k.image)).Set("pull", w.expr(k.pull))
		return
	}
	block := docker.Block("build").Set("context", w.quote(k.build.context))
	if k.build.dockerfile != "Dockerfile" {
		block.Set("dockerfile", w.expr(k.build.dockerfile))
	}
	block.Set("target", w.expr(k.build.target)).Set("args", w.table(k.build.args))
}

func (w *writer) copyOf(body *draft.Body, source string) *draft.Body {
	body.Comment("A copy, less what git ignores. \"sbx apply\" syncs it, and \"sbx pull\" brings changes back.")
	return body.Block("workspace").Set("source", w.quote(source)).Set("exclude", draft.Strings(".env*"))
}

// placeToWork gives a sandbox what its container had. What only a server needs stays with the service.
func (w *writer) placeToWork(body, docker *draft.Body, k *container) {
	workdir := cmp.Or(w.workdir, k.workdir)
	if k.build != nil {
		workdir = cmp.Or(workdir, k.build.stage.workdir)
	}
	if k.workspace != nil && isSystemFolder(w.now(k.workspace.target)) {
		k.workspace = nil
	}
	switch {
	case k.workspace != nil:
		workspace := w.copyOf(body, k.workspace.source)
		if k.workspace.target != "/workspace" {
			workspace.Set("path", w.quote(k.workspace.target))
		}
		if w.history {
			workspace.Set("history", draft.True)
		}
		if w.source(workdir) == w.source(k.workspace.target) {
			workdir = ""
		}
		if !k.serves {
			w.note(k.workspace.setting, "the folder is copied, not shared. To share it, set mount = true in the workspace")
		}
	case workdir != "" && !isSystemFolder(w.now(workdir)):
		body.Comment("What the image has there.").Block("workspace").Set("path", w.quote(workdir))
		workdir = ""
	}
	body.Set("workdir", w.expr(workdir)).Set("path", w.list(w.path))
	if !k.serves {
		entrypoint := k.entrypoint
		if k.build != nil && entrypoint == nil && k.command != nil {
			entrypoint = k.build.stage.entrypoint
		}
		body.Set("command", w.words(slices.DeleteFunc(slices.Concat(entrypoint, k.command), func(word string) bool { return word == "" })))
	}
	w.environment(body, k, false)

	docker.Set("user", w.expr(cmp.Or(w.user, k.user)))
	var mounts []draft.Expr
	for _, f := range k.files {
		if f.source != "" {
			mounts = append(mounts, w.mount(f.asBind()))
		} else if !k.serves {
			w.lose(f.setting, "outside its workspace and its home, a sandbox has only the files that it mounts")
		}
	}
	if k.serves && !w.isDevcontainer {
		if len(k.volumes) > 0 || slices.ContainsFunc(k.binds, func(b bind) bool { return k.workspace == nil || b.setting != k.workspace.setting }) {
			w.note(k.setting+".volumes", "the service has them, so a command sees them with `sbx exec %s --service %[1]s`", k.name)
		}
		docker.Set("mounts", draft.List(mounts...))
		return
	}
	for _, b := range k.binds {
		if k.workspace == nil || b.setting != k.workspace.setting {
			mounts = append(mounts, w.mount(b))
		}
	}
	for _, v := range k.volumes {
		w.workplaceVolume(body, &mounts, k, v)
	}
	docker.Set("platform", w.expr(k.platform)).Set("group_add", w.list(k.groups)).Set("mounts", draft.List(mounts...))
	w.resources(docker, k)
	body.Set("labels", w.table(k.labels))
	if k.health.words() != nil && !k.serves {
		w.note(k.setting+".healthcheck", "the sandbox is ready when it is created")
	}
	for _, step := range w.steps {
		body.Block("setup", step.name).Set("run", w.command(step.command))
	}
}

func (w *writer) workplaceVolume(body *draft.Body, mounts *[]draft.Expr, k *container, v volume) {
	switch {
	case v.external:
		*mounts = append(*mounts, w.externalVolume(v))
	case !v.anonymous: // the sandbox's own files last as long as an anonymous volume would
		body.Block("cache", label(w.byDefault(v.name))).Set("path", w.cachePath(k, v))
		if v.readOnly {
			w.note(v.setting, "a cache is writable")
		}
		for _, other := range k.sandbox.members {
			if other.serves && slices.ContainsFunc(other.volumes, func(o volume) bool { return o.name == v.name }) {
				w.lose(v.setting, "the sandbox's cache is not the one that the service %s has", other.name)
			}
		}
	}
}

func (w *writer) cachePath(k *container, v volume) draft.Expr {
	if k.workspace != nil {
		if rest, inside := strings.CutPrefix(v.target, k.workspace.target+"/"); inside {
			return w.quote(rest)
		}
	}
	return w.quote(v.target)
}

// isSystemFolder is for a folder that the image needs for itself. Docker's plugin refuses only some
// of them as a workspace, since there the user has chosen it.
func isSystemFolder(dir string) bool {
	return regexp.MustCompile(`^/((usr|var|tmp|root|home|run|usr/local|usr/share|var/lib)|(usr/(local/)?)?(etc|s?bin|lib\d*|proc|sys|dev|boot)(/.*)?)?/?$`).MatchString(dir)
}

func (w *writer) command(c command) draft.Expr { return cmp.Or(w.expr(c.line), w.words(c.argv)) }

// environment sets env and secrets. A container that is both a sandbox and a service has them in locals.
func (w *writer) environment(body *draft.Body, k *container, forService bool) {
	plain, secret := map[string]string{}, map[string]string{}
	files, inFiles := w.envFiles(k.envFiles)
	shared := k == w.workplace && k.serves
	for name, value := range k.env {
		valid := leadingName(name) == name
		shared = shared && valid
		switch {
		case !valid && !forService:
			if !k.serves {
				w.lose(k.setting+".environment."+name, "a sandbox's variables are named with letters, digits and _")
			}
		case w.isSecret(name, value) || slices.Contains(inFiles, name): // a name cannot be in both
			secret[name] = value
		default:
			plain[name] = value
		}
	}
	env, secrets := w.table(plain), w.table(secret)
	if files != nil {
		secrets = merged(slices.DeleteFunc(append(files, secrets), func(e draft.Expr) bool { return e == "" }))
	}
	for _, attribute := range []draft.Field{{Name: "env", Value: env}, {Name: "secrets", Value: secrets}} {
		if shared && (strings.Contains(string(attribute.Value), "\n") || len(attribute.Value) > 60) {
			attribute.Value = w.declare(k.name+"_"+attribute.Name, "", attribute.Value)
		}
		body.Set(attribute.Name, attribute.Value)
	}
}

func (w *writer) resources(docker *draft.Body, k *container) {
	var folders []draft.Expr
	for _, t := range k.tmpfs {
		folders = append(folders, draft.Object(draft.Field{Name: "target", Value: w.quote(t.target)}, draft.Field{Name: "size", Value: w.expr(t.size)}))
	}
	docker.Set("tmpfs", draft.List(folders...)).Set("shm_size", w.expr(k.shmSize)).Set("cap_add", w.list(k.capabilities))
}

func writable(readOnly bool) draft.Field {
	if readOnly {
		return draft.Field{}
	}
	return draft.Field{Name: "writable", Value: draft.True}
}

func (w *writer) mount(b bind) draft.Expr {
	source, create := w.now(b.source), draft.Field{Name: "create"}
	if home, set := w.lookupEnv("HOME"); set && strings.HasPrefix(source, "~") {
		source = home + source[1:]
	}
	// Compose makes a folder of whatever is missing, even where a file or a socket was meant.
	isFileName := regexp.MustCompile(`\.\w{2,}$`).MatchString(source)
	switch info, err := os.Stat(source); {
	case b.create && !b.readOnly && (err != nil && !isFileName || err == nil && info.IsDir() && looksLikeData(source)):
		create.Value = draft.True
	case err != nil:
		w.note(b.setting, "%s does not exist here, and must before `sbx apply`", b.source)
	}
	return draft.Object(draft.Field{Name: "source", Value: w.quote(b.source)}, draft.Field{Name: "target", Value: w.quote(b.target)}, writable(b.readOnly), create)
}

// looksLikeData reports whether a folder is one that a new clone of the project would lack.
func looksLikeData(dir string) bool {
	return regexp.MustCompile(`(?i)(data|logs?|tmp|cache|volumes?|uploads)(/|$)`).MatchString(fromHere(dir))
}

func (w *writer) externalVolume(v volume) draft.Expr {
	return draft.Object(draft.Field{Name: "volume", Value: w.quote(v.name)}, draft.Field{Name: "target", Value: w.quote(v.target)}, writable(v.readOnly))
}
