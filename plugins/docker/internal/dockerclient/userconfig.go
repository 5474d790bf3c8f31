package dockerclient

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	keychain "github.com/docker/docker-credential-helpers/client"
	"github.com/docker/docker-credential-helpers/credentials"
	"github.com/docker/docker/api/types/registry"

	"github.com/sbx-provisioner/sbx/sdk"
)

// Logins for Docker Hub are stored under the address of its v1 API.
const (
	hubDomain = "docker.io"
	hubServer = "https://index.docker.io/v1/"
)

// UserConfig is what sbx uses of the docker command's config.json.
type UserConfig struct {
	CurrentContext string                         `json:"currentContext"`
	Auths          map[string]registry.AuthConfig `json:"auths"`
	CredsStore     string                         `json:"credsStore"`
	CredHelpers    map[string]string              `json:"credHelpers"`
}

func configDir() string {
	home, _ := os.UserHomeDir() // without one, no file is found
	return cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join("/", home, ".docker"))
}

// ReadUserConfig returns an empty one if the file is missing.
func ReadUserConfig() (config UserConfig, err error) {
	path := filepath.Join(configDir(), "config.json")
	content, err := os.ReadFile(path)
	if err == nil && len(content) > 0 {
		err = json.Unmarshal(content, &config)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return config, sdk.Errorf(sdk.CodeInvalid, "reading %s: %w; correct it, or name another folder with DOCKER_CONFIG", path, err)
	}
	return config, nil
}

// serverOf returns the canonical form of a registry's address.
func serverOf(address string) string {
	domain, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(address, "https://"), "http://"), "/")
	if domain == hubDomain || domain == "index."+hubDomain {
		return hubServer
	}
	return domain
}

func entryFor[T any](entries map[string]T, server string) T {
	if entry, ok := entries[server]; ok {
		return entry
	}
	for _, address := range slices.Sorted(maps.Keys(entries)) {
		if serverOf(address) == server {
			return entries[address]
		}
	}
	return *new(T)
}

// login is anonymous for a registry where the user has none.
func (c UserConfig) login(server string) (registry.AuthConfig, error) {
	login := entryFor(c.Auths, server)
	login.ServerAddress = server
	if login.Auth != "" {
		pair, err := base64.StdEncoding.DecodeString(login.Auth)
		if err != nil {
			return registry.AuthConfig{}, fmt.Errorf("the login for %s in config.json is damaged", server)
		}
		login.Username, login.Password, _ = strings.Cut(string(pair), ":")
		login.Auth = ""
	}
	name := cmp.Or(entryFor(c.CredHelpers, server), c.CredsStore)
	if name == "" {
		return login, nil
	}
	switch stored, err := keychain.Get(keychain.NewShellProgramFunc("docker-credential-"+name), server); {
	case credentials.IsErrCredentialsNotFound(err):
	case err != nil:
		return login, fmt.Errorf("docker-credential-%s failed: %w", name, err)
	case stored.Username == "<token>":
		login = registry.AuthConfig{ServerAddress: server, IdentityToken: stored.Secret}
	default:
		login = registry.AuthConfig{ServerAddress: server, Username: stored.Username, Password: stored.Secret}
	}
	return login, nil
}

// Logins returns all that can be read, since a Dockerfile may name any registry.
func (c UserConfig) Logins() map[string]registry.AuthConfig {
	all := map[string]registry.AuthConfig{}
	for _, address := range slices.AppendSeq(slices.Collect(maps.Keys(c.Auths)), maps.Keys(c.CredHelpers)) {
		if login, err := c.login(serverOf(address)); err == nil {
			all[login.ServerAddress] = login
		}
	}
	return all
}

// EncodedLogin returns the user's login as the engine takes it. If that cannot
// be read, it returns an anonymous one with the error: the image may be public.
func EncodedLogin(domain string) (string, error) {
	config, configErr := ReadUserConfig()
	login, loginErr := config.login(serverOf(domain))
	encoded, err := registry.EncodeAuthConfig(login)
	return encoded, cmp.Or(configErr, loginErr, err)
}
