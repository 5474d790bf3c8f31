package parent

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/sdk/internal/hostrule"
)

type variables map[string]string

func (v variables) environment() Environment { return func(name string) string { return v[name] } }

func TestReadsAVariableAsPeopleWriteIt(t *testing.T) {
	for value, want := range map[string][2]string{
		"proxy.example.com:3128":                        {"http://proxy.example.com:3128", ""},
		"HTTP://Proxy.example.com/" + "\r":              {"http://proxy.example.com:80", ""},
		"https://me:secret@proxy.example.com":           {"https://proxy.example.com:443", "me:secret"},
		"me:secret@[2001:db8::1]:8080":                  {"http://[2001:db8::1]:8080", "me:secret"},
		"http://me:se%40cr%3Aet+@proxy.example.com:1":   {"http://proxy.example.com:1", "me:se@cr:et+"},
		`http://CORP\me:1#se/c@r?%@proxy.example.com:1`: {"http://proxy.example.com:1", `CORP\me:1#se/c@r?%`},
		"socks5h://proxy.example.com":                   {"socks5h://proxy.example.com:1080", ""},
		"ftp://me:secret@proxy.example.com":             {unreadable, ""},
		"http://me:secret":                              {unreadable, ""},
		"http://me:secret@":                             {unreadable, ""},
	} {
		for _, name := range []string{"HTTPS_PROXY", "https_proxy"} {
			env := variables{name: value}.environment()
			settings := env.Settings()
			credentials, _ := base64.StdEncoding.DecodeString(settings.Open(env, nil).https.token())
			if got := [2]string{settings.HTTPS, string(credentials)}; got != want {
				t.Errorf("%s=%q: got %q, want %q", name, value, got, want)
			}
			if err := settings.Check(); (err != nil) != (want[0] == unreadable) || err != nil && strings.Contains(err.Error(), "secret") {
				t.Errorf("%s=%q: Check gave %v", name, value, err)
			}
		}
	}
}

func TestCredentialsGoOnlyToTheirOwnProxy(t *testing.T) {
	recorded := variables{"HTTPS_PROXY": "me:old@one.example.com:1"}.environment().Settings()
	for value, want := range map[string]bool{"me:new@one.example.com:1": true, "me:new@two.example.com:1": false, "https://me:new@one.example.com:1": false, "": false} {
		p := recorded.Open(variables{"HTTPS_PROXY": value}.environment(), nil).https
		if p.address != "one.example.com:1" || (p.user != nil) != want {
			t.Errorf("under %q, the proxy is %s with the user %v", value, p.address, p.user)
		}
	}
}

func TestPicksAProxyForEachTarget(t *testing.T) {
	env := variables{"http_proxy": "plain:1", "HTTPS_PROXY": "secure:1", "no_proxy": "corp.example.com, 10.0.0.0/8,db.example.com:5432"}.environment()
	set := env.Settings().Open(env, nil)
	for text, want := range map[string]string{
		"example.com:443": "secure:1", "example.com:22": "secure:1", "example.com:80": "plain:1", "192.0.2.1:443": "secure:1", "db.example.com:443": "secure:1",
		"git.corp.example.com:443": "", "corp.example.com:80": "", "10.1.2.3:443": "", "db.example.com:5432": "",
		"localhost:443": "", "app.localhost:443": "", "127.0.0.2:443": "", "[::1]:443": "",
	} {
		target, err := hostrule.ParseTarget(text, 0)
		if err != nil {
			t.Fatal(err)
		}
		var got string
		if p := set.ForTCP(target); p != nil {
			got = p.address
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
	if got := (variables{"HTTPS_PROXY": "ftp://x", "NO_PROXY": "*"}).environment().Settings(); got != (Settings{}) {
		t.Errorf("with every host excepted, got %+v", got)
	}
}
