package convert

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/interpolation"
	"github.com/compose-spec/compose-go/v2/override"
	"github.com/compose-spec/compose-go/v2/transform"
	"go.yaml.in/yaml/v4"

	"github.com/sbx-provisioner/sbx/internal/hostpath"
	"github.com/sbx-provisioner/sbx/internal/textfile"
)

// This file has the steps of compose-go's loader, on that module's other packages. The loader itself
// imports a validator that compiles five schemas whenever the program starts, for any command.

type model = map[string]any

// readFile returns a file as UTF-8, however an editor saved it.
func readFile(name string) ([]byte, error) {
	const most = 16 << 20
	switch info, err := os.Stat(name); {
	case err != nil:
	case info.IsDir():
		return nil, fmt.Errorf("%s is a folder; name the file in it", name)
	case !info.Mode().IsRegular() || info.Size() > most:
		return nil, fmt.Errorf("%s must be a file of at most 16 MiB", name)
	}
	content, err := os.ReadFile(name)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", name, hostpath.Cause(err))
	}
	return textfile.Clean(content), nil
}

// withOverride adds the file that Compose merges by itself.
func withOverride(files []string) []string {
	if dir, base := filepath.Split(files[0]); len(files) == 1 && regexp.MustCompile(`^(docker-)?compose\.ya?ml$`).MatchString(base) {
		for _, name := range []string{"compose.override.yml", "compose.override.yaml", "docker-compose.override.yml", "docker-compose.override.yaml"} {
			if _, err := os.Stat(dir + name); err == nil {
				return []string{files[0], dir + name}
			}
		}
	}
	return files
}

// A loader reads Compose files whose paths start from one folder.
type loader struct {
	scope
	dir   string
	chain []string // the files and services that led here
}

func (l loader) enter(step string) (loader, error) {
	if slices.Contains(l.chain, step) {
		return l, fmt.Errorf("%s includes or extends itself", step)
	}
	l.chain = append(slices.Clip(l.chain), step)
	return l, nil
}

// load merges files into one model, in Compose's long syntax, with paths from the current folder.
func (l loader) load(files []string) (whole model, err error) {
	defer func() {
		if p := recover(); p != nil { // compose-go asserts the types that its validator would have checked
			err = fmt.Errorf("a setting has the wrong type, which `docker compose config` will name: %v", p)
		}
	}()
	whole = model{}
	for _, file := range files {
		l, err := l.enter(file)
		if err != nil {
			return nil, err
		}
		documents, err := l.parse(file)
		if err != nil {
			return nil, err
		}
		for _, d := range documents {
			if whole, err = l.merge(whole, d); err != nil {
				return nil, fmt.Errorf("%s: %w", file, err)
			}
		}
	}
	return whole, nil
}

func (l loader) merge(whole model, d document) (model, error) {
	if err := l.include(whole, d.model); err != nil {
		return nil, err
	}
	services, _ := d.model["services"].(model)
	for _, name := range slices.Sorted(maps.Keys(services)) {
		if _, err := l.extend(d, name); err != nil {
			return nil, err
		}
	}
	d.clear(whole)
	whole, err := override.Merge(whole, d.model)
	if err != nil {
		return nil, err
	}
	return override.EnforceUnicity(whole)
}

// A document is one of a YAML file.
type document struct {
	file     string
	model    model
	replaces [][]string // the paths that have !reset or !override
}

// clear removes from an earlier model what the document replaces.
func (d document) clear(earlier model) {
	for _, path := range d.replaces {
		var holder model
		var parent any = earlier
		for _, key := range path[:len(path)-1] {
			holder, _ = parent.(model)
			parent = holder[key]
		}
		switch last := path[len(path)-1]; entries := parent.(type) {
		case model:
			delete(entries, last)
		case []any: // a merge makes NAME=VALUE of a mapping
			holder[path[len(path)-2]] = slices.DeleteFunc(entries, func(entry any) bool { return strings.HasPrefix(fmt.Sprint(entry, "="), last+"=") })
		}
	}
}

func (l loader) parse(file string) (documents []document, err error) {
	content, err := readFile(file)
	if err != nil {
		return nil, err
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(content)); ; {
		var root yaml.Node
		d := document{file: file}
		if err = decoder.Decode(&root); errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err == nil {
			l.untag(&root, nil, &d)
			d.model, err = l.canonical(&root)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		documents = append(documents, d)
	}
}

// untag records Compose's own tags and the order of services, which decoding loses, and keeps keys and dates as text.
func (l loader) untag(n *yaml.Node, path []string, d *document) {
	if n.Kind != yaml.MappingNode {
		if n.ShortTag() == "!!timestamp" {
			n.Tag = "!!str"
		}
		for _, child := range n.Content {
			l.untag(child, path, d)
		}
		return
	}
	var kept []*yaml.Node
	for pair := range slices.Chunk(n.Content, 2) {
		key, value, at := pair[0], pair[1], append(slices.Clip(path), pair[0].Value)
		if key.Kind == yaml.ScalarNode && key.Value != "<<" {
			key.Tag = "!!str"
		}
		if len(at) == 2 && at[0] == "services" && !slices.Contains(l.c.order, key.Value) {
			l.c.order = append(l.c.order, key.Value)
		}
		tag := value.Tag
		if tag == "!reset" || tag == "!override" {
			d.replaces, value.Tag = append(d.replaces, at), ""
		}
		if tag != "!reset" {
			l.untag(value, at, d)
			kept = append(kept, key, value)
		}
	}
	n.Content = kept
}

func (l loader) canonical(root *yaml.Node) (model, error) {
	var decoded any
	if err := root.Decode(&decoded); err != nil {
		return nil, err
	}
	m, ok := decoded.(model)
	if !ok && decoded != nil {
		return nil, errors.New("it is not a Compose file, which is a mapping with services")
	}
	if name, _ := m["name"].(string); name != "" && len(l.chain) == 1 && !strings.Contains(name, "$") {
		l.c.projectName = name
	}
	m, err := interpolation.Interpolate(m, interpolation.Options{Substitute: l.substitute, LookupValue: l.lookup})
	if err != nil {
		return nil, err
	}
	services := node{l.c, "services", m["services"]}
	for _, name := range services.keys() {
		l.spellOutPorts(services.peek(name).peek("ports"))
		limits := services.peek(name).peek("ulimits")
		for _, kind := range limits.keys() {
			limits.mapping()[kind] = 1 // it must be a number, and is only reported
		}
	}
	if m, err = transform.Canonical(m, false); err != nil {
		return nil, err
	}
	l.rebase(node{c: l.c, value: m})
	return m, nil
}

// spellOutPorts gives the long syntax to ports that have a variable, where Compose's parser wants a number.
func (l loader) spellOutPorts(ports node) {
	list, _ := ports.value.([]any)
	for i, item := range ports.items() {
		short, _ := item.value.(string)
		if !hasVariable(short) || list == nil {
			continue
		}
		if !strings.Contains(short, ":") && strings.Contains(l.c.now(short)+l.c.byDefault(short), ":") {
			list[i] = item.fixed() // one variable is all of it
			if list[i] == "" {
				l.c.lose(item.path, "is all one variable, with no default")
				list[i] = model{}
			}
			continue
		}
		parts := regexp.MustCompile(`^(?:(?:\[?(.*?)]?:)?([^:]*):)?([^:/]*)(?:/(.*))?$`).FindStringSubmatch(short)
		if parts != nil {
			list[i] = model{"host_ip": parts[1], "published": parts[2], "target": parts[3], "protocol": cmp.Or(parts[4], "tcp")}
		}
	}
}

// path returns a path of the loader's files as one from the current folder. Unlike compose-go's, it keeps ~ and variables.
func (l loader) path(name string) string {
	if value := l.c.now(name); filepath.IsAbs(value) || strings.HasPrefix(value, "~") || isRemote(value) || value == "" {
		return name
	}
	return filepath.Join(l.dir, name)
}

func isRemote(name string) bool {
	return strings.Contains(name, "://") || strings.HasPrefix(name, "git@") || strings.HasPrefix(name, "github.com/")
}

func (l loader) rebase(root node) {
	rebase := func(parent node, key string) {
		if name, ok := parent.peek(key).value.(string); ok {
			parent.mapping()[key] = l.path(name)
		}
	}
	services := root.peek("services")
	for _, name := range services.keys() {
		service := services.peek(name)
		rebase(service.peek("build"), "context")
		if build := service.peek("build"); build.isMapping() {
			build.mapping()[defaultContext] = l.dir
		}
		for _, file := range service.peek("env_file").items() {
			rebase(file, "path")
		}
		for _, volume := range service.peek("volumes").items() {
			if source, _ := volume.peek("source").value.(string); strings.HasPrefix(source, opens) && strings.IndexAny(l.c.now(source)+"/", "./~") == 0 {
				volume.mapping()["type"] = "bind" // the parser could not tell
			}
			if volume.peek("type").value == "bind" {
				rebase(volume, "source")
			}
		}
	}
	for _, kind := range []node{root.peek("secrets"), root.peek("configs")} {
		for _, name := range kind.keys() {
			rebase(kind.peek(name), "file")
		}
	}
}

// defaultContext is a key of build that holds its file's folder. As the context itself, it would override an earlier file's.
const defaultContext = "x-default-context"

// extend merges a service onto the one that it extends, and returns it.
func (l loader) extend(d document, name string) (model, error) {
	services, _ := d.model["services"].(model)
	if _, found := services[name]; !found {
		return nil, fmt.Errorf("%s has no service %s", d.file, name)
	}
	service := node{l.c, "services." + name, services[name]}.mapping()
	extends := node{l.c, "services." + name + ".extends", service["extends"]}
	if !extends.exists() {
		return service, nil
	}
	l, err := l.enter("service " + name + " of " + d.file)
	if err != nil {
		return nil, err
	}
	from := d
	if file := extends.peek("file").text(); file != "" {
		file = l.path(file)
		l.dir, file = l.c.folderOf(file), l.c.now(file)
		documents, err := l.parse(file)
		if err != nil || len(documents) == 0 {
			return nil, cmp.Or(err, fmt.Errorf("%s is empty", file))
		}
		from = documents[len(documents)-1]
	}
	base, err := l.extend(from, l.c.now(extends.peek("service").text()))
	if err != nil {
		return nil, err
	}
	base, _ = clone(base).(model)
	d.clear(model{"services": model{name: base}})
	delete(service, "extends")
	service, err = override.ExtendService(base, service)
	services[name] = service
	return service, err
}

func clone(value any) any {
	switch value := value.(type) {
	case model:
		copied := model{}
		for key, item := range value {
			copied[key] = clone(item)
		}
		return copied
	case []any:
		copied := make([]any, len(value))
		for i, item := range value {
			copied[i] = clone(item)
		}
		return copied
	default:
		return value
	}
}

// include adds the projects that a model includes to whole.
func (l loader) include(whole, m model) error {
	includes := node{l.c, "include", m["include"]}
	delete(m, "include")
	for _, item := range includes.items() {
		var files []string
		paths := item.peek("path").texts()
		for _, file := range paths {
			files = append(files, l.c.now(l.path(file)))
		}
		if len(files) == 0 || slices.ContainsFunc(files, isRemote) {
			l.c.lose(item.path, "only files on this machine are read")
			continue
		}
		inner := l
		inner.dir = cmp.Or(l.path(item.peek("project_directory").text()), l.c.folderOf(l.path(paths[0])))
		envFiles := []string{filepath.Join(inner.dir, ".env")}
		if given := item.peek("env_file").texts(); given != nil {
			envFiles = nil
			for _, file := range slices.Backward(given) {
				envFiles = append(envFiles, l.path(file))
			}
		}
		for _, file := range envFiles {
			var err error
			if inner.scope, err = inner.with(file); err != nil {
				return err
			}
		}
		included, err := inner.load(files)
		if err != nil {
			return err
		}
		for _, kind := range []string{"services", "volumes", "networks", "secrets", "configs", "models"} {
			entries, _ := included[kind].(model)
			known, _ := whole[kind].(model)
			for name, entry := range entries {
				if other, found := known[name]; found && kind == "services" && l.c.source(fmt.Sprint(other)) != l.c.source(fmt.Sprint(entry)) {
					return fmt.Errorf("two included files have the service %s", name)
				}
			}
			if entries != nil {
				maps.Copy(entries, known)
				whole[kind] = entries
			}
		}
	}
	return nil
}
