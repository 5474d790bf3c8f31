package convert

import (
	"cmp"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/internal/starter/draft"
)

func (w *writer) service(sandbox *draft.Body, k *container) {
	if k.completes && !w.outlast(k) {
		w.lose(k.setting, "a service cannot end, and this one's program is known only to its image: give it an entrypoint, and convert again. Until then it is on_demand")
		k.onDemand = true
	}
	switch {
	case k.completes && !k.onDemand:
		sandbox.Comment("Runs once at each start, and is ready when it has succeeded.")
	case k == w.workplace && k.workspace != nil:
		sandbox.Comment("The server, in a container beside the one that commands run in. It has your folder, not the copy.")
	case k == w.workplace:
		sandbox.Comment("The server, in a container beside the one that commands run in.")
	}
	body := sandbox.Block("service", k.name)
	if k.onDemand {
		body.Set("on_demand", draft.True)
	}
	if at := slices.IndexFunc(k.ports, func(p *port) bool { return p.certain && !p.udp }); at >= 0 && !k.idles() && !k.completes {
		body.Set("port", w.number(k.ports[at].target))
	}
	var needs []string
	for _, n := range k.needs {
		other := w.find(n.name)
		if other.sandbox == k.sandbox && other.serves && (k.onDemand || !other.onDemand) && !slices.Contains(needs, n.name) {
			needs = append(needs, n.name)
		}
		if n.healthy && other.health.words() == nil && !other.completes {
			w.note(n.setting, "the image's own check is not run. sbx waits for the service's port, if it has one")
		}
	}
	body.Set("aliases", w.aliases(k, k.aliases)).Set("depends_on", draft.Strings(needs...))
	if k.restarts {
		body.Set("restart", draft.Quote("on_failure"))
	}
	body.Set("cwd", w.expr(k.workdir)).Set("command", w.words(k.command))
	w.environment(body, k, true)

	docker := body.Block("config", "docker")
	w.image(docker, k)
	if k.entrypoint != nil {
		docker.Set("entrypoint", cmp.Or(w.words(k.entrypoint), draft.Strings("")))
	} else if k.command != nil && len(k.command) == 0 {
		w.lose(k.setting+".command", "an empty command leaves the image's own in place")
	}
	docker.Set("user", w.expr(k.user)).Set("mounts", draft.List(w.storage(body, k)...))
	w.resources(docker, k)
	docker.Set("labels", w.table(k.labels))
	if k.platform != "" {
		w.omit(Omission{k.setting + ".platform", "a service runs on the engine's own platform", !strings.HasPrefix(w.now(k.platform)+"/", "linux/")})
	}
	if k.groups != nil {
		w.lose(k.setting+".group_add", "a service has its user's groups")
	}

	if check := w.command(k.health); check != "" {
		ready := body.Block("ready").Set("exec", check)
		if k.patience > time.Minute {
			ready.Set("timeout", draft.Quote(strings.TrimSuffix((k.patience+time.Minute-1).Truncate(time.Minute).String(), "0s")))
		}
	}
}

// outlast has a container that runs to its end stay afterwards, with a file to show that it has succeeded.
// That takes knowing the whole of its command line, and a shell in its image.
func (w *writer) outlast(k *container) bool {
	done := "/dev/shm/" + k.name + ".done"
	entrypoint, argv := k.entrypoint, k.command
	switch {
	case entrypoint != nil:
	case k.build != nil && (argv != nil || k.build.stage.command != nil || k.build.stage.entrypoint != nil):
		if entrypoint = k.build.stage.entrypoint; argv == nil {
			argv = k.build.stage.command
		}
	case len(argv) == 0 || !slices.Contains([]string{"sh", "bash", "psql", "mysql", "python", "node", "npm", "npx"}, path.Base(argv[0])):
		return false
	}
	k.command = slices.DeleteFunc(slices.Concat(entrypoint, argv), func(word string) bool { return word == "" })
	k.entrypoint = []string{"/bin/sh", "-c", `"$@" && touch ` + done + " && exec sleep 2147483647", "sh"}
	k.health, k.patience = command{argv: []string{"test", "-e", done}}, 10*time.Minute
	return true
}

// canCopy reports whether a file block can stand for a bind mount. A copy also reaches a remote engine, and a
// change to it restarts the service. But what is written, or watched, has to be shared.
func (w *writer) canCopy(k *container, b bind) bool {
	info, err := os.Stat(w.now(b.source))
	_, ours := within(".", w.now(b.source))
	initial := strings.HasPrefix(b.target, "/docker-entrypoint-initdb.d")
	return err == nil && ours && !hasVariable(b.target) && !k.mountsOver(b.setting, b.target) && (info.Mode().IsRegular() && b.readOnly || initial)
}

// mountsOver reports whether another mount or a volume has a folder above or below the target. A copy would be written through it.
func (k *container) mountsOver(setting, target string) bool {
	overlaps := func(other string) bool {
		return strings.HasPrefix(target, other+"/") || strings.HasPrefix(other, target+"/")
	}
	return slices.ContainsFunc(k.binds, func(b bind) bool { return b.setting != setting && overlaps(b.target) }) ||
		slices.ContainsFunc(k.volumes, func(v volume) bool { return overlaps(v.target) }) ||
		slices.ContainsFunc(k.tmpfs, func(t tmpfs) bool { return overlaps(t.target) })
}

// storage adds a service's files and caches, and returns its mounts.
func (w *writer) storage(body *draft.Body, k *container) (mounts []draft.Expr) {
	for _, b := range k.binds {
		if w.canCopy(k, b) {
			body.Block("file", b.target).Set("source", w.quote(b.source))
		} else {
			mounts = append(mounts, w.mount(b))
		}
	}
	for _, f := range k.files {
		if k.mountsOver(f.setting, f.target) {
			if f.source == "" {
				w.lose(f.setting, "a file block cannot lie in a mount")
			} else {
				mounts = append(mounts, w.mount(f.asBind()))
			}
			continue
		}
		block := body.Block("file", node{w.converter, f.setting, f.target}.fixed())
		switch {
		case f.source != "":
			block.Set("source", w.quote(f.source))
		case hasVariable(f.content):
			block.Set("content", w.quote(f.content))
		default:
			block.Set("content", draft.Lines(f.content))
		}
		block.Set("mode", draft.Quote(f.mode))
	}
	var names []string
	for _, v := range k.volumes {
		if v.external {
			mounts = append(mounts, w.externalVolume(v))
			continue
		}
		name := label(w.byDefault(v.name))
		for slices.Contains(names, name) {
			if name += "-2"; !v.anonymous {
				w.lose(v.setting, "a service has a cache at one path only, so this is another")
			}
		}
		if names = append(names, name); v.readOnly {
			w.note(v.setting, "a cache is writable")
		}
		body.Block("cache", name).Set("path", w.quote(v.target))
	}
	return mounts
}
