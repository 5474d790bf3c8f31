package engine_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/engine/enginetest"
	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	apiKey = "sk-ant-api03-ThisIsTheRealValue_0123456789-abc"

	keyBlock = `credential "KEY" {
		value = file("key")
		hosts = ["api.example.com"]
	}
	`
)

func withCredentials(body string) string {
	return `policy "api" {
			network {
				mode  = "allowlist"
				allow = ["*.example.com:443"]
				deny  = ["ads.example.com"]
			}
		}
		policy "open" {
			network { mode = "open" }
		}
		sandbox "box" {
			policy = policy.api
			` + body + `
		}`
}

// held is the names and values of the credentials that the backend has for box.
func (h *harness) held() (text string) {
	for _, c := range h.backend.State(h.box("box").Record.ID).Credentials {
		text += c.Name + "=" + c.Value
	}
	return text
}

func TestPlaceholderHasTheShapeOfItsValue(t *testing.T) {
	h := declared(t, withCredentials(keyBlock))
	for _, c := range [][2]string{
		{"\ufeff" + apiKey + "\r\n", `^sk-ant-api03-[0-9A-Za-z]{33}$`},
		{"0123abcd-0123-4567-89ab-0123456789ab", `^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`},
		{"ghp_short", `^ghp_[0-9A-Za-z]{24}$`},
		{"correct-horse", `^[0-9A-Za-z]{24}$`},
	} {
		h.write("key", c[0])
		h.must(h.apply(t.Context()))
		value := strings.Trim(c[0], "\ufeff\r\n")
		if got := h.sh("box", `printf %s "$KEY"`); !regexp.MustCompile(c[1]).MatchString(got) || got == value {
			t.Errorf("the placeholder of %q is %q", value, got)
		}
		h.equal(h.held(), "KEY="+value)
	}
}

func TestCredentialsFollowTheConfiguration(t *testing.T) {
	h := applied(t, withCredentials(keyBlock), "key", apiKey)
	placeholder := h.sh("box", "echo $KEY")
	h.write("key", apiKey+"2")
	h.must(h.box("box").Stop(t.Context()))
	h.fails(h.box("box").Resume(t.Context()), sdk.CodeInvalid, "KEY does not have the value that was applied")
	h.must(h.apply(t.Context()))
	h.equal(h.held(), "KEY="+apiKey+"2")
	h.equal(h.sh("box", "echo $KEY"), placeholder)

	h.must(h.box("box").Stop(t.Context()))
	h.must(h.box("box").Resume(t.Context()))
	h.equal(h.held(), "KEY="+apiKey+"2")

	h.write("sbx.hcl", withCredentials(`lifecycle { ignore_changes = all }`))
	h.must(h.apply(t.Context()))
	h.equal(h.held()+h.sh("box", "echo $KEY"), "\n")
}

func TestSetupGetsTheCredentialsThatItsPolicyAllows(t *testing.T) {
	const steps = `setup "first" { run = "echo $${KEY:+key} $${OWN:+own} >>seen" }
		setup "second" {
			run = "echo $${KEY:+key} $${OWN:+own} >>seen"
			%s
		}
		`
	h := applied(t, withCredentials(keyBlock+fmt.Sprintf(steps, strings.Replace(keyBlock, "KEY", "OWN", 1))), "key", apiKey)
	h.equal(h.sh("box", "cat seen; echo $OWN"), "key\nkey own\n\n")
	h.equal(h.held(), "KEY="+apiKey)

	h.write("sbx.hcl", withCredentials(keyBlock+fmt.Sprintf(steps, "")+"setup_policy = policy.open"))
	h.must(h.apply(t.Context()))
	h.equal(h.sh("box", "cat seen"), "\n\n")
	h.equal(h.held(), "KEY="+apiKey)
}

func TestPlanHasTheBackendsWarningsOfAStepsCredential(t *testing.T) {
	h := declared(t, withCredentials("setup \"a\" {\nrun = \"true\"\n"+keyBlock+"}"), "key", apiKey)
	hasCredentials := func(call enginetest.Call) bool {
		req, ok := call.Request.(sdk.ReviewRequest)
		return ok && len(req.Credentials) > 0
	}
	h.backend.Inject(hasCredentials, enginetest.Rewrite(func(r *sdk.Review) { r.Warnings = []string{"it is stored"} }))
	h.equal(fmt.Sprint(h.plan(provision.Options{}).Changes[0].Warnings), "[during setup, it is stored]")
}

func TestCachedSetupKeepsItsPlaceholders(t *testing.T) {
	h := applied(t, withCredentials(keyBlock+`setup "login" { run = "echo $KEY >login" }
		lifecycle { snapshot = "after_setup" }`), "key", apiKey)
	h.must(h.destroy(t.Context()))
	h.write("key", apiKey+"2")
	h.must(h.apply(t.Context()))
	h.told("setup from cache")
	h.equal(h.sh("box", "cat login"), h.sh("box", "echo $KEY"))
}

func TestPlanMarksAWiderCredential(t *testing.T) {
	block := func(name, rules string) string {
		return withCredentials(fmt.Sprintf("credential %q {\nvalue = file(\"key\")\n%s\n}", name, strings.ReplaceAll(rules, ";", "\n")))
	}
	h := applied(t, block("KEY", `hosts = ["*.eu.example.com"]; methods = ["GET"]; paths = ["/v1/*"]`), "key", apiKey)
	for configuration, want := range map[string]string{
		block("KEY", `hosts = ["a.eu.example.com:443"]; methods = ["GET"]; paths = ["/v1/a/*"]`): "",
		block("KEY", `hosts = ["a.example.com"]; methods = ["GET", "PUT"]; paths = ["/v*"]`):     "KEY.hosts KEY.methods KEY.paths ",
		block("KEY", `hosts = ["a.eu.example.com"]`):                                             "KEY.methods KEY.paths ",
		block("NEW", `hosts = ["*.example.com"]`):                                                "NEW.hosts wide",
	} {
		h.write("sbx.hcl", configuration)
		change, got := h.plan(provision.Options{}).Changes[0], ""
		for _, a := range change.Attributes {
			if a.Widens {
				got += strings.TrimPrefix(a.Path, "credential.") + " "
			}
		}
		if strings.Contains(fmt.Sprint(change.Warnings), "is wide") {
			got += "wide"
		}
		h.equal(got, want)
	}
}

func TestPlanRefusesACredential(t *testing.T) {
	h := declared(t, "", "key", apiKey, "short", "1234567", "lines", apiKey+"\n"+apiKey,
		"npmrc", strings.Repeat("#", 64<<10+9)+apiKey+"\n") // across two reads
	changed := func(from, to string) string { return strings.Replace(keyBlock, from, to, 1) }
	served := func(setting string) string { return "service \"api\" {\ncommand = \"serve\"\n" + setting + "\n}" }
	for body, want := range map[string]string{
		changed("api.example.com", "example.org"):                                      `policy does not allow "example.org"`,
		changed("api.example.com", "ads.example.com"):                                  `policy does not allow "ads.example.com"`,
		changed("api.example.com", "api.example.com:8443"):                             "policy does not allow",
		changed("api.example.com", "*"):                                                "send it to anybody",
		changed("api.example.com", "https://api.example.com"):                          "no scheme or path",
		changed(`"api.example.com"`, ""):                                               "It has no hosts",
		changed("hosts", "methods = [\"post\"]\nhosts"):                                "in capitals",
		changed("hosts", "methods = []\nhosts"):                                        "would allow nothing",
		changed("hosts", "paths = [\"v1/*\"]\nhosts"):                                  "must start with /",
		changed("hosts", "paths = [\"/v1/../a\"]\nhosts"):                              "can match no request",
		changed("hosts", "paths = [\"/a?b\"]\nhosts"):                                  "has a query",
		changed(`"key"`, `"short"`):                                                    "fewer than 8",
		changed(`"key"`, `"lines"`):                                                    "line break",
		changed("KEY", "MY-KEY"):                                                       "Invalid credential",
		keyBlock + keyBlock:                                                            "Duplicate",
		keyBlock + `env = { KEY = "a" }`:                                               "Variable set twice",
		keyBlock + `secrets = { URL = "https://${file("key")}@a" }`:                    "in the variable URL",
		keyBlock + `file "~/.key" { source = "key" }`:                                  `in file "~/.key"`,
		keyBlock + `file "~/.npmrc" { source = "npmrc" }`:                              `in file "~/.npmrc"`,
		keyBlock + served(`env = { K = file("key") }`):                                 `in the variable K of service "api"`,
		keyBlock + served(`secrets = { K = file("key") }`):                             `in the variable K of service "api"`,
		keyBlock + `workspace { source = "." }`:                                        "in key, which is in its workspace",
		keyBlock + "workspace {\nsource = \".\"\nmount = true\n}":                      "in key, which is in its workspace",
		"setup_policy = policy.open\nsetup \"a\" {\nrun = \"true\"\n" + keyBlock + "}": `setup_policy is "open"`,
	} {
		h.write("sbx.hcl", withCredentials(body))
		err := h.apply(t.Context())
		if h.fails(err, sdk.CodeInvalid, want); strings.Contains(fmt.Sprint(err), apiKey) {
			t.Errorf("the error has the value: %v", err)
		}
	}

	h.write("sbx.hcl", withCredentials(keyBlock+"workspace {\nsource = \".\"\nexclude = [\"key\"]\n}"))
	h.plan(provision.Options{})

	// A container's variables are its own, if commands cannot see its processes.
	h.write("sbx.hcl", withCredentials(keyBlock+"service \"db\" {\npreset = \"redis\"\nsecrets = { K = file(\"key\") }\n}"))
	h.backend.Enable(sdk.CapServiceImages)
	h.restart()
	h.fails(h.apply(t.Context()), sdk.CodeInvalid, `in the variable K of service "db"`)
	h.backend.Enable(sdk.CapServiceIsolation)
	h.restart()
	h.plan(provision.Options{})

	h.backend.Disable(sdk.CapCredentials)
	h.restart()
	h.fails(h.apply(t.Context()), sdk.CodeUnsupported, "network.credentials is not available")
}
