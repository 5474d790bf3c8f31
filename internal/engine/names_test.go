package engine_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/engine/provision"
	"github.com/sbx-provisioner/sbx/sdk"
)

const ring = `
sandbox "front" {
  port "http" { port = 8001 }
  link "back" { to = sandbox.back.ports.http }
}
sandbox "back" {
  port "http" { port = 8002 }
  link "front" { to = sandbox.front.ports.http }
  # more
}
`

func (h *harness) wantRing() {
	h.t.Helper()
	front, back := h.box("front").Record, h.box("back").Record
	h.equal(front.Spec.Links[0].Sandbox, back.ID)
	h.equal(back.Spec.Links[0].Sandbox, front.ID)
	h.equal(len(h.plan(provision.Options{}).Changes), 0)
}

func TestRingOfLinksFollowsEachReplacement(t *testing.T) {
	h := applied(t, ring)
	h.wantRing()
	for _, name := range []string{"front", "back"} {
		old := h.box(name).Record.ID
		h.must(h.planAndApply(t.Context(), provision.Options{Replace: []string{name}, Targets: []string{name}}))
		h.equal(h.box(name).Record.ID != old, true)
		h.wantRing()
	}
	h.must(h.destroy(t.Context()))
	h.equal(len(h.backend.SandboxIDs()), 0)
}

func TestRingOfLinksConvergesAfterAFailure(t *testing.T) {
	failing := strings.Replace(ring, "# more", `setup "fail" { run = "false" }`, 1) + `output "id" { value = sandbox.front.id }`
	h := declared(t, failing)
	h.equal(h.apply(t.Context()) != nil, true)
	outputs, err := h.open().Outputs(t.Context())
	h.must(err)
	h.equal(len(outputs), 0) // front was promised an id, and never made

	h.write("sbx.hcl", ring)
	h.must(h.apply(t.Context()))
	h.wantRing()
}

func TestDependsOnOrdersARing(t *testing.T) {
	h := applied(t, strings.Replace(ring, "# more", "depends_on = [sandbox.front]", 1))
	h.wantRing()
	h.equal(len(h.box("front").Record.Spec.DependsOn), 0)
	h.equal(strings.Join(h.box("back").Record.Spec.DependsOn, ","), "front")
}

func TestBackendWithoutNamesSaysSo(t *testing.T) {
	const service = `service "db" {
    command   = "sleep 1000"
    on_demand = true
    # more
  }`
	h := declared(t, "")
	for value, warns := range map[string]bool{"postgres://me@db:5432/x": true, "http://db/": true, "mydb:5432": false, "the db is up": false} {
		h.write("sbx.hcl", "sandbox \"box\" {\n env = { A = \""+value+"\" }\n"+service+"\n}")
		warnings := h.plan(provision.Options{}).Changes[0].Warnings
		h.equal(slices.ContainsFunc(warnings, func(w string) bool { return strings.Contains(w, "the name db will not resolve") }), warns)
	}
	h.write("sbx.hcl", "sandbox \"box\" {\n"+strings.Replace(service, "# more", `aliases = ["pg"]`, 1)+"\n}")
	h.fails(h.apply(t.Context()), sdk.CodeUnsupported, "cannot have host names")

	h.backend.Disable(sdk.CapLinkSharedPort)
	h.restart()
	h.write("sbx.hcl", strings.ReplaceAll(ring, "8002", "8001"))
	h.fails(h.apply(t.Context()), sdk.CodeUnsupported, "cannot have its link")
}

func TestReplacementAsksForTheOldPortNumbers(t *testing.T) {
	h := applied(t, `sandbox "box" {
  port "http" { port = 8001 }
}`)
	h.must(h.planAndApply(t.Context(), provision.Options{Replace: []string{"box"}}))
	creates := h.backend.Calls("Create")
	h.equal(len(creates[0].Request.(sdk.CreateRequest).HostPorts), 0)
	h.equal(creates[1].Request.(sdk.CreateRequest).HostPorts["http"], uint16(8001))
}

func TestOutputOfAClosedPortIsDead(t *testing.T) {
	h := applied(t, `sandbox "box" {
  port "http" { port = 8001 }
}
output "url" { value = "${sandbox.box.ports.http.url}/login" }
output "other" { value = "127.0.0.1:80010" }`)
	dead := func() map[string]string {
		outputs, err := h.open().Outputs(t.Context())
		h.must(err)
		reasons, err := h.open().DeadOutputs(t.Context(), outputs)
		h.must(err)
		return reasons
	}
	h.equal(len(dead()), 0)
	h.backend.Crash(h.box("box").Record.ID)
	h.equal(fmt.Sprint(dead()), "map[url:sandbox.box is stopped]")
}
