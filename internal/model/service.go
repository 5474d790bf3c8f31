package model

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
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
)

// DefaultPort is the port that the server usually has.
func (p Preset) DefaultPort() uint16 {
	return map[Preset]uint16{Postgres: 5432, Redis: 6379, Mongo: 27017}[p]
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
}

// Readiness is how to tell that a service is ready. If no probe is declared, a
// preset uses its built-in one, and any other service is probed by connecting to its port.
type Readiness struct {
	TCP     uint16        `json:"tcp,omitempty"`
	HTTP    string        `json:"http,omitempty"` // a URL on the sandbox's loopback
	Command Command       `json:"command,omitzero"`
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

// Access derives a preset's password from its sandbox's [Record.Seed].
func (s Service) Access(seed string) Access {
	a := Access{Host: Loopback, Port: s.Port, User: "sbx", Password: digest(seed, s.Name)[:32], Database: "sbx"}
	scheme, address, query := string(s.Preset), Loopback+":"+strconv.Itoa(int(s.Port)), ""
	switch s.Preset {
	case Postgres:
		query = "?sslmode=disable"
	case Redis:
		a.User, a.Database = "default", "0"
	case Mongo:
		scheme, query = "mongodb", "?authSource=admin"
	default:
		if a = (Access{Host: Loopback, Port: s.Port}); s.Port != 0 {
			a.URL = "http://" + address
		}
		return a
	}
	// No part needs escaping: the password is hexadecimal, and the rest are ours.
	a.URL = scheme + "://" + a.User + ":" + a.Password + "@" + address + "/" + a.Database + query
	return a
}

// Variables are the environment variables that commands get for a running preset.
func (s Service) Variables(seed string) map[string]string {
	if s.Preset == "" {
		return nil
	}
	a, prefix := s.Access(seed), "SBX_SERVICE_"+VariableName(s.Name)
	return map[string]string{
		prefix + "_URL": a.URL, prefix + "_HOST": a.Host, prefix + "_PORT": strconv.Itoa(int(a.Port)),
		prefix + "_USER": a.User, prefix + "_PASSWORD": a.Password,
	}
}

// VariableName converts a block's name for use in an environment variable's name.
func VariableName(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }

// Revision changes whenever a service of the spec must be restarted. A service that is
// a command inherits the sandbox's environment, so its revision covers that too.
func (spec Spec) Revision(s Service) string {
	if dir := spec.Workdir; dir != "" && !s.Command.IsZero() { // revisions are stored, and those without it stay as they are
		spec.Workdir = ""
		return digest(spec.Revision(s), dir)
	}
	if s.Command.IsZero() {
		return digest(s.Preset, s.Port, s.Env, s.Settings)
	}
	// A credential is a variable whose placeholder does not change with its value.
	env := spec.Env
	for _, c := range spec.Credentials {
		env = Merge(env, map[string]string{c.Name: ""})
	}
	return digest(s.Command, s.Env, s.Settings, env, spec.Secrets, spec.Path)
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

// StatusIn finds the service among the statuses that its sandbox reports.
func (s Service) StatusIn(statuses []sdk.ServiceStatus) (status sdk.ServiceStatus, found bool) {
	if i := slices.IndexFunc(statuses, func(status sdk.ServiceStatus) bool { return status.Name == s.Name }); i >= 0 {
		return statuses[i], true
	}
	return status, false
}
