package convert

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"strings"
)

func (p *project) storage(k *container, n node) {
	c := p.c
	for _, item := range n.take("volumes").items() {
		kind, source, target, readOnly := item.take("type").fixed(), item.take("source").text(), item.take("target").text(), item.take("read_only").isTrue()
		item.take("consistency") // a hint for old releases of Docker Desktop
		if empty := item.take("volume").take("nocopy"); empty.isTrue() {
			c.note(empty.path, "a cache starts with what the image has at its path")
		}
		options := item.take("bind")
		create := !options.take("create_host_path").isFalse()
		if relabel := options.take("selinux"); relabel.exists() {
			c.note(relabel.path, "sbx does not relabel files")
		}
		switch {
		case target == "":
			item.mustBe("a mount with a target")
		case kind == "bind":
			k.binds = append(k.binds, bind{item.path, source, target, readOnly, create})
		case kind == "tmpfs":
			k.tmpfs = append(k.tmpfs, tmpfs{target, c.size(item.take("tmpfs").take("size"))})
		case kind == "volume" && source == "":
			k.volumes = append(k.volumes, volume{setting: item.path, name: k.name + "-" + path.Base(c.byDefault(target)), target: target, anonymous: true})
		case kind == "volume":
			k.volumes = append(k.volumes, p.volume(volume{setting: item.path, name: source, target: target, readOnly: readOnly}))
		default:
			c.lose(item.path, "sbx has no mounts of type %s", kind)
		}
	}
	for _, item := range n.take("tmpfs").items() {
		target, options, _ := strings.Cut(item.text(), ":")
		size := regexp.MustCompile(`size=([^,]+)`).FindStringSubmatch(options)
		k.tmpfs = append(k.tmpfs, tmpfs{target: target})
		if size != nil {
			k.tmpfs[len(k.tmpfs)-1].size = c.size(node{c, item.path, size[1]})
		}
		if options != "" && (size == nil || size[0] != options) {
			c.note(item.path, "of its options only size is kept")
		}
	}
	for _, kind := range []struct{ key, folder string }{{"secrets", "/run/secrets"}, {"configs", "/"}} {
		for _, item := range n.take(kind.key).items() {
			p.file(k, item, p.root.peek(kind.key), kind.folder)
		}
	}
}

// consult reads a key of a declaration that several services may use.
func (p *project) consult(declaration node, key string) node {
	p.consulted = append(p.consulted, func() { declaration.take(key) })
	return declaration.peek(key)
}

func (p *project) volume(v volume) volume {
	declaration := p.root.peek("volumes").peek(p.c.now(v.name))
	declaration.path = "volumes." + v.name
	if driver := p.consult(declaration, "driver"); driver.exists() && driver.text() != "local" {
		p.c.lose(driver.path, "a cache is a local volume")
	}
	if v.external = p.consult(declaration, "external").isTrue(); v.external {
		v.name = cmp.Or(p.consult(declaration, "name").text(), v.name)
	} else {
		p.c.note("volumes", "each is now a cache, which starts without the data that Compose has, and goes with `sbx destroy --caches`")
	}
	return v
}

func (p *project) file(k *container, item, declarations node, folder string) {
	name := item.take("source").fixed()
	declaration := declarations.peek(name)
	f := file{setting: item.path, target: cmp.Or(item.take("target").text(), name), mode: "0444"}
	if !path.IsAbs(p.c.now(f.target)) {
		f.target = path.Join(folder, f.target)
	}
	switch mode := item.take("mode"); number := mode.value.(type) {
	case int:
		f.mode = fmt.Sprintf("%04o", number)
	case string:
		f.mode = fmt.Sprintf("%04s", strings.TrimPrefix(mode.fixed(), "0o"))
	}
	f.source, f.content = p.consult(declaration, "file").text(), p.consult(declaration, "content").text()
	if from := p.consult(declaration, "environment").fixed(); from != "" {
		f.content = p.variable("${"+from+"}", from, "", "")
	}
	switch {
	case !declaration.exists():
		item.mustBe("declared under " + declarations.path)
	case p.consult(declaration, "external").isTrue():
		p.c.lose(item.path, "it is kept by a cluster: add a file block for %s", f.target)
	default:
		k.files = append(k.files, f)
	}
}
