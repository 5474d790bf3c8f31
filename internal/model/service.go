package model

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Loopback is where a sandbox reaches its services and links.
const Loopback = "127.0.0.1"

// Preset is a server that sbx knows how to run.
type Preset string

// The presets.
const (
	Postgres Preset = "postgres"
	Redis    Preset = "redis"
	Mongo    Preset = "mongo"
	MySQL    Preset = "mysql"
)

// DefaultPort is the port that the server usually has.
func (p Preset) DefaultPort() uint16 {
	return map[Preset]uint16{Postgres: 5432, Redis: 6379, Mongo: 27017, MySQL: 3306}[p]
}

// DataFolder is where the server's official image keeps its data.
func (p Preset) DataFolder() string {
	return map[Preset]string{Postgres: "/var/lib/postgresql/data", Redis: "/data", Mongo: "/data/db", MySQL: "/var/lib/mysql"}[p]
}

// Service is a service block.
type Service struct {
	Name       string            `json:"name"`
	Preset     Preset            `json:"preset,omitempty"`
	Command    Command           `json:"command,omitzero"`
	Port       uint16            `json:"port,omitempty"`
	Env        map[string]string `json:"env,omitempty"`
	Settings   sdk.Settings      `json:"settings,omitempty"`
	OnDemand   bool              `json:"on_demand,omitempty"`
	Extensions []string          `json:"extensions,omitempty"`
	Aliases    []string          `json:"aliases,omitempty"`
	Ready      Readiness         `json:"ready"`

	Secrets   map[string]string `json:"secrets,omitempty"` // name to keyed digest
	Dir       string            `json:"cwd,omitempty"`
	DependsOn []string          `json:"depends_on,omitempty"`
	Restart   Restart           `json:"restart,omitempty"`
	Files     map[string]File   `json:"files,omitempty"`  // by the label of each block
	Caches    []Cache           `json:"caches,omitempty"` // one with no path is for its data

	// Inputs are globs of the workspace's files. They count only with HasInputs, since none is not the default.
	Inputs    []string `json:"inputs,omitempty"`
	HasInputs bool     `json:"has_inputs,omitempty"`

	// These are for presets, and empty by default. A sensitive password is [PasswordSecret] instead.
	User     string       `json:"user,omitempty"`
	Password string       `json:"password,omitempty"`
	Database string       `json:"database,omitempty"`
	Init     []InitScript `json:"init,omitempty"`

	// Fingerprint identifies what its settings refer to, such as a build's context.
	Fingerprint string `json:"fingerprint,omitempty"`
}

// Restart is when a service starts again by itself. The zero value is never.
type Restart string

// OnFailure is after an exit status other than 0.
const OnFailure Restart = "on_failure"

// PasswordSecret is the name of a preset's sensitive password among its secrets.
const PasswordSecret = "SBX_SERVICE_PASSWORD"

// InitScript is a script that a preset runs once for its data.
type InitScript struct {
	Name   string `json:"name"`
	Digest string `json:"digest"`
}

// Seeds are what a sandbox's generated passwords are derived from.
type Seeds struct {
	Own  string // new with each sandbox
	Data string // the same through a replacement, for data that is in a cache
}

// Seed is the one that a service's password comes from, or "" if that is not known yet.
func (s Service) Seed(seeds Seeds) string {
	if s.CachesData() {
		return seeds.Data
	}
	return seeds.Own
}

// CachesData reports whether the service's own data folder is a cache.
func (s Service) CachesData() bool {
	return slices.ContainsFunc(s.Caches, func(c Cache) bool { return c.Path == "" })
}

// DataCache is the key of that cache, or "".
func (s Service) DataCache() string {
	if i := slices.IndexFunc(s.Caches, func(c Cache) bool { return c.Path == "" }); i >= 0 {
		return s.Caches[i].Key
	}
	return ""
}

// HasSecretPassword reports whether only the configuration has the password.
func (s Service) HasSecretPassword() bool {
	_, secret := s.Secrets[PasswordSecret]
	return secret && s.Preset != ""
}

// InContainer reports whether a backend runs the service from an image, and not in the workspace.
func (s Service) InContainer(host sdk.Host) bool {
	return host.Support(sdk.CapServiceImages).Available && (s.Preset != "" || len(s.Settings) > 0)
}

// Needs lists the capabilities that the service takes.
func (s Service) Needs() []sdk.Capability {
	needs := []sdk.Capability{sdk.CapServices}
	if s.Dir != "" || s.Restart != "" || !s.Ready.Exec.IsZero() || len(s.Secrets)+len(s.Files)+len(s.Caches)+len(s.Init) > 0 {
		needs = append(needs, sdk.CapServiceControl)
	}
	if len(s.Caches) > 0 {
		needs = append(needs, sdk.CapCaches)
	}
	return needs
}

// Readiness is how to tell that a service is ready. If no probe is declared, a
// preset uses its built-in one, and any other service is probed by connecting to its port.
type Readiness struct {
	TCP     uint16        `json:"tcp,omitempty"`
	HTTP    string        `json:"http,omitempty"` // a URL on the sandbox's loopback
	Command Command       `json:"command,omitzero"`
	Exec    Command       `json:"exec,omitzero"` // runs in the service
	Timeout time.Duration `json:"timeout"`
}

// Access is how to connect to a service. Only presets have a user, a password and a database.
type Access struct {
	URL      string `json:"url,omitempty"`
	Host     string `json:"host"`
	Port     uint16 `json:"port,omitempty"`
	User     string `json:"user,omitempty"`
	Password string `json:"password,omitempty"`
	Database string `json:"database,omitempty"`
}

// Access leaves out a password that is a secret, unless it has been put in Password.
func (s Service) Access(seeds Seeds) Access {
	a := Access{Host: Loopback, Port: s.Port}
	scheme, address, query := string(s.Preset), Loopback+":"+strconv.Itoa(int(s.Port)), ""
	user, database := "sbx", "sbx"
	switch s.Preset {
	case "":
		if s.Port != 0 {
			a.URL = "http://" + address
		}
		return a
	case Postgres:
		query = "?sslmode=disable"
	case Redis:
		user, database = "default", "0"
	case Mongo:
		scheme, query = "mongodb", "?authSource=admin"
	case MySQL:
	}
	a.User, a.Password, a.Database = cmp.Or(s.User, user), s.Password, cmp.Or(s.Database, database)
	if a.Password == "" && !s.HasSecretPassword() {
		a.Password = digest(s.Seed(seeds), s.Name)[:32]
	}
	// Only the password can need escaping.
	login := strings.TrimSuffix(a.User+":"+percentEncode(a.Password), ":")
	a.URL = scheme + "://" + login + "@" + address + "/" + a.Database + query
	return a
}

// percentEncode leaves only what is safe in every part of a URL, since drivers differ in the rest.
func percentEncode(text string) string {
	var encoded strings.Builder
	for _, b := range []byte(text) {
		if 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || strings.IndexByte("-._~", b) >= 0 {
			encoded.WriteByte(b)
		} else {
			fmt.Fprintf(&encoded, "%%%02X", b)
		}
	}
	return encoded.String()
}

// Variables are the environment variables that commands get for a running preset, but
// for those that are among the sandbox's secrets.
func (s Service) Variables(seeds Seeds) map[string]string {
	if s.Preset == "" {
		return nil
	}
	a, prefix := s.Access(seeds), s.variablePrefix()
	variables := map[string]string{prefix + "_HOST": a.Host, prefix + "_PORT": strconv.Itoa(int(a.Port)), prefix + "_USER": a.User}
	if !s.HasSecretPassword() {
		maps.Copy(variables, s.PasswordVariables(a))
	}
	return variables
}

// PasswordVariables are those of a preset's variables that hold its password.
func (s Service) PasswordVariables(a Access) map[string]string {
	return map[string]string{s.variablePrefix() + "_URL": a.URL, s.variablePrefix() + "_PASSWORD": a.Password}
}

func (s Service) variablePrefix() string { return "SBX_SERVICE_" + VariableName(s.Name) }

// VariableName converts a block's name for use in an environment variable's name.
func VariableName(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }

// Revision changes whenever a service of the spec must be restarted. A service that is
// a command inherits the sandbox's environment, so its revision covers that too.
func (spec Spec) Revision(s Service) string {
	if dir := spec.Workdir; dir != "" && !s.Command.IsZero() { // revisions are stored, and those without it stay as they are
		spec.Workdir = ""
		return digest(spec.Revision(s), dir)
	}
	// A credential is a variable whose placeholder does not change with its value.
	env := spec.Env
	for _, c := range spec.Credentials {
		env = Merge(env, map[string]string{c.Name: ""})
	}
	parts := []any{s.Command, s.Env, s.Settings, env, spec.Secrets, spec.Path}
	if s.Command.IsZero() {
		parts = []any{s.Preset, s.Port, s.Env, s.Settings}
	}
	// Running services have their revisions, which must stay the same for those with none of these.
	more := Service{
		Secrets: s.Secrets, Dir: s.Dir, Restart: s.Restart, Files: s.Files, Caches: s.Caches,
		User: s.User, Password: s.Password, Database: s.Database, Fingerprint: s.Fingerprint,
	}
	if JSONText(more) != JSONText(Service{}) {
		parts = append(parts, more)
	}
	return digest(parts...)
}

// ServiceCaches lists the caches of all of the spec's services.
func (spec Spec) ServiceCaches() (caches []Cache) {
	for _, s := range spec.Services {
		caches = append(caches, s.Caches...)
	}
	return caches
}

// AllCaches lists the sandbox's caches, and then those that only a service's container has.
func (spec Spec) AllCaches() []Cache {
	caches := slices.Clip(spec.Caches)
	for _, s := range spec.Services {
		for _, cache := range s.Caches {
			if cache.Name = s.CacheName(cache); !slices.ContainsFunc(caches, func(c Cache) bool { return c.Key == cache.Key }) {
				caches = append(caches, cache)
			}
		}
	}
	return caches
}

// CacheName is what one of the service's caches is called beside the sandbox's own.
func (s Service) CacheName(c Cache) string { return s.Name + "." + c.Name }

// HasServiceSecrets reports whether any service has secrets of its own.
func (spec Spec) HasServiceSecrets() bool {
	return slices.ContainsFunc(spec.Services, func(s Service) bool { return len(s.Secrets) > 0 })
}

func digest(values ...any) string {
	parts := make([]string, len(values))
	for i, value := range values {
		encoded, _ := json.Marshal(value) // these values are all stored as JSON
		// An empty map or list is read back from state as nil.
		if parts[i] = string(encoded); parts[i] == "{}" || parts[i] == "[]" {
			parts[i] = "null"
		}
	}
	sum := sha256.Sum256([]byte("[" + strings.Join(parts, ",") + "]"))
	return hex.EncodeToString(sum[:])
}

// Link is a link block.
type Link struct {
	sdk.Link
	Backend string   `json:"backend"` // the name of its target's backend
	Aliases []string `json:"aliases,omitempty"`
}

// Variables are the environment variables that commands get for a link.
func (l Link) Variables() map[string]string {
	prefix, address := "SBX_LINK_"+VariableName(l.Name), l.Host()+":"+strconv.Itoa(int(l.Port))
	return map[string]string{prefix + "_URL": "http://" + address, prefix + "_ADDRESS": address}
}

// Cache is a cache block.
type Cache struct {
	sdk.Cache
	Name string `json:"name"`
}

// CachePrefix begins the keys of a project's caches.
func CachePrefix(project string) string { return digest(project)[:12] + "-" }

// Prefix is the [CachePrefix] that the cache was made under.
func (c Cache) Prefix() string {
	prefix, _, _ := strings.Cut(c.Key, "-")
	return prefix + "-"
}

// CacheKey identifies one of a project's caches, and includes a readable form of its name.
func CacheKey(prefix, name string) string {
	readable := strings.ToLower(strings.ReplaceAll(name, "_", "-"))
	return prefix + readable[:min(len(readable), 32)] + "-" + digest(name)[:6]
}

// HeldCacheKey is [CacheKey] for a cache that only what holder identifies may have.
func HeldCacheKey(prefix, name string, holder ...any) string {
	return CacheKey(prefix, name) + "-" + digest(holder...)[:10]
}

// ServiceCacheKey is [HeldCacheKey] for a cache of one sandbox's services: two servers cannot
// share their data as two builds can. It outlives its record, so its key tells whose it is.
func ServiceCacheKey(prefix, name, owner, instance string, holder ...any) string {
	return HeldCacheKey(prefix, name[:min(len(name), 20)], name, holder) + instanceMark(owner, instance)
}

// No other key has an i after its last hyphen.
func instanceMark(owner, instance string) string { return "-i" + digest(owner, instance)[:10] }

// OfAnotherInstance reports whether key is a [ServiceCacheKey] of another instance or state.
func OfAnotherInstance(key, owner, instance string) bool {
	return strings.HasPrefix(key[strings.LastIndex(key, "-")+1:], "i") && !strings.HasSuffix(key, instanceMark(owner, instance))
}

// StatusIn finds the service among the statuses that its sandbox reports.
func (s Service) StatusIn(statuses []sdk.ServiceStatus) (status sdk.ServiceStatus, found bool) {
	if i := slices.IndexFunc(statuses, func(status sdk.ServiceStatus) bool { return status.Name == s.Name }); i >= 0 {
		return statuses[i], true
	}
	return status, false
}
