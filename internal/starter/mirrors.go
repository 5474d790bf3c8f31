package starter

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/sbx-provisioner/sbx/internal/starter/draft"
)

// A mirror is where a tool downloads from. A sandbox sees neither the user's variables nor their
// home, so the configuration has to say it. It never holds a login.
type mirror struct {
	addresses map[string]draft.Expr // variables that can hold a password
	options   map[string]draft.Expr // other variables
	files     map[string]string     // by their path in the home
}

// A user is whoever runs init, with their tools' settings.
type user struct {
	getenv  func(name string) string
	notices []string
}

func (u *user) home(elements ...string) string {
	if u.getenv("HOME") == "" {
		return ""
	}
	return filepath.Join(u.getenv("HOME"), filepath.Join(elements...))
}

// config returns a path in the folder that os.UserConfigDir would.
func (u *user) config(name string) string {
	if runtime.GOOS == "darwin" {
		return u.home("Library/Application Support", name)
	}
	if dir := u.getenv("XDG_CONFIG_HOME"); dir != "" {
		return filepath.Join(dir, name)
	}
	return u.home(".config", name)
}

func (u *user) require(program string) {
	if !slices.ContainsFunc(filepath.SplitList(u.getenv("PATH")), func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, program))
		return err == nil
	}) {
		u.notices = append(u.notices, fmt.Sprintf("%s is not on PATH. Install it, or give the sandbox backend = \"docker\" and an image that has it.", program))
	}
}

func (u *user) keptLogin(file string) {
	notice := file + " has a login, which was not copied. If the mirror needs it, give it to the setup step in its secrets."
	if !slices.Contains(u.notices, notice) {
		u.notices = append(u.notices, notice)
	}
}

// public returns a setting of a file without the logins in its addresses.
func (u *user) public(file, setting string) string {
	bare := regexp.MustCompile(`://[^/\s]*@`).ReplaceAllString(setting, "://")
	if bare != setting {
		u.keptLogin(file)
	}
	return bare
}

// variables passes on those of the named variables that are set, or that a file has a value for. Each is read whenever
// the configuration is, so that others who use it keep their own mirrors.
func (u *user) variables(file string, saved map[string]string, names ...string) map[string]draft.Expr {
	passed := map[string]draft.Expr{}
	for _, name := range names {
		if saved[name] != "" {
			passed[name] = draft.Call("env", draft.Quote(name), draft.Quote(u.public(file, saved[name])))
		} else if u.getenv(name) != "" {
			passed[name] = inherited(name)
		}
	}
	return passed
}

func inherited(name string) draft.Expr { return draft.Call("env", draft.Quote(name), draft.Null) }

// addresses is like variables, and passes on the first even if it is not set here.
func (u *user) addresses(file string, saved map[string]string, names ...string) map[string]draft.Expr {
	passed := u.variables(file, saved, names...)
	passed[names[0]] = cmp.Or(passed[names[0]], inherited(names[0]))
	return passed
}

func (u *user) proxies() map[string]draft.Expr {
	return u.variables("", nil, "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
}

// authorities names the files of certificates that the user's tools are told to trust.
func (u *user) authorities() draft.Expr {
	var files []draft.Expr
	var seen []string
	for _, name := range []string{"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"} {
		if file := u.getenv(name); readText(file) != "" && !slices.Contains(seen, file) {
			files, seen = append(files, draft.Call("env", draft.Quote(name), draft.Quote(""))), append(seen, file)
		}
	}
	if files == nil {
		return ""
	}
	return draft.Call("compact", draft.List(files...))
}

// settings reads lines of NAME=VALUE. An indented line without = continues a value, as in pip's files.
func settings(file string) map[string]string {
	found := map[string]string{}
	var last string
	for line := range strings.Lines(readText(file)) {
		name, value, assigns := strings.Cut(strings.TrimSpace(line), "=")
		switch {
		case name == "" || strings.ContainsAny(name[:1], "#;["):
		case assigns:
			last = strings.TrimSpace(name)
			found[last] = strings.Trim(strings.TrimSpace(value), `"`)
		case line[0] == ' ' || line[0] == '\t':
			found[last] = strings.TrimSpace(found[last] + " " + name)
		}
	}
	return found
}

func (u *user) goMirror() mirror {
	file := cmp.Or(u.getenv("GOENV"), u.config("go/env"))
	saved := settings(file)
	return mirror{
		addresses: u.addresses(file, saved, "GOPROXY"),
		options:   u.variables(file, saved, "GOSUMDB", "GONOSUMDB", "GOPRIVATE", "GONOPROXY", "GOINSECURE"),
	}
}

func (u *user) pipMirror() mirror {
	saved := map[string]string{}
	for _, file := range []string{u.home(".pip/pip.conf"), u.home(".config/pip/pip.conf"), u.config("pip/pip.conf"), u.getenv("PIP_CONFIG_FILE")} {
		for name, value := range settings(file) {
			saved["PIP_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))] = value
		}
	}
	return mirror{
		addresses: u.addresses("Your pip.conf", saved, "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"),
		options:   u.variables("Your pip.conf", saved, "PIP_TRUSTED_HOST"),
	}
}

func (u *user) npmMirror() mirror {
	m := mirror{addresses: u.addresses("", nil, "NPM_CONFIG_REGISTRY", "npm_config_registry", "YARN_NPM_REGISTRY_SERVER")}
	file := cmp.Or(u.getenv("NPM_CONFIG_USERCONFIG"), u.home(".npmrc"))
	saved := settings(file)
	var content, registries string
	for _, name := range slices.Sorted(maps.Keys(saved)) {
		if name == "registry" || strings.HasSuffix(name, ":registry") {
			content += name + "=" + u.public(file, saved[name]) + "\n"
			registries += saved[name] + "/ "
		}
	}
	for name := range saved {
		if registry, _, isLogin := strings.Cut(name, ":_"); isLogin && strings.Contains(registries, registry) {
			u.keptLogin(file)
		}
	}
	if content != "" {
		m.files = map[string]string{"~/.npmrc": content}
	}
	return m
}

func (u *user) cargoMirror() mirror {
	dir := cmp.Or(u.getenv("CARGO_HOME"), u.home(".cargo"))
	file := filepath.Join(dir, "config.toml")
	var saved struct{ Source, Registries map[string]map[string]any }
	_ = toml.Unmarshal([]byte(cmp.Or(readText(filepath.Join(dir, "config")), readText(file))), &saved) // cargo would refuse it too
	var content strings.Builder
	for _, table := range []struct {
		kind    string
		entries map[string]map[string]any
	}{{"source", saved.Source}, {"registries", saved.Registries}} {
		for _, name := range slices.Sorted(maps.Keys(table.entries)) {
			fmt.Fprintf(&content, "[%s.%q]\n", table.kind, name)
			for _, key := range []string{"replace-with", "registry", "index"} {
				if value, ok := table.entries[name][key].(string); ok {
					fmt.Fprintf(&content, "%s = %q\n", key, u.public(file, value))
				}
			}
			if table.entries[name]["token"] != nil {
				u.keptLogin(file)
			}
		}
	}
	if content.Len() == 0 {
		return mirror{}
	}
	return mirror{files: map[string]string{"~/.cargo/config.toml": content.String()}}
}

func (u *user) mavenMirror() mirror {
	var saved struct {
		XMLName xml.Name `xml:"settings"`
		Mirrors []struct {
			ID  string `xml:"id"`
			Of  string `xml:"mirrorOf"`
			URL string `xml:"url"`
		} `xml:"mirrors>mirror"`
	}
	var logins struct {
		IDs []string `xml:"servers>server>id"`
	}
	file := u.home(".m2/settings.xml")
	text := []byte(regexp.MustCompile(`^<\?xml.*?\?>`).ReplaceAllString(readText(file), "")) // the decoder refuses any encoding but UTF-8
	if xml.Unmarshal(text, &saved) != nil || xml.Unmarshal(text, &logins) != nil || len(saved.Mirrors) == 0 {
		return mirror{}
	}
	for i, m := range saved.Mirrors {
		if saved.Mirrors[i].URL = u.public(file, m.URL); slices.Contains(logins.IDs, m.ID) {
			u.keptLogin(file)
		}
	}
	saved.XMLName = xml.Name{}
	content, _ := xml.MarshalIndent(saved, "", "  ") // it has only strings
	return mirror{files: map[string]string{"~/.m2/settings.xml": string(content) + "\n"}}
}

// Gradle's mirrors are set by programs, from which no address can be told apart from a login.
func (u *user) gradleMirror() {
	for _, name := range folder(u.home(".gradle")).existing("init.gradle", "init.gradle.kts", "init.d") {
		u.notices = append(u.notices, fmt.Sprintf("~/.gradle/%s was not copied. If it names your mirror, add a file block for it.", name))
	}
}
