package docker_test

import (
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

// The engine transport stands for a remote engine, where only a helper can add NAT rules.
func TestServiceReachesLinksByNameOnItsOwnPort(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		s = s.with(object{"transport": "engine"})
		run := func(x *sandbox, line string) {
			runtime := must(x.Connect(x.ctx, x.ref))(t)
			defer runtime.Close()
			check(t, runtime.StartService(x.ctx, sdk.ServiceRequest{Name: "web", Image: sdk.ServiceImage{Name: rig.Busybox, Args: []string{"sh", "-c", line}}}))
		}
		answers := func(x *sandbox, host, want string) {
			t.Helper()
			eventually(t, host+" answers "+want, func() bool {
				output, _, _ := x.exec(sdk.ExecRequest{Line: "wget -qO- http://" + host + "/"})
				return strings.TrimSpace(output) == want
			})
		}
		spec := specOf(closed, nil)
		spec.Ports = []sdk.Port{{Name: "http", Port: 80, LinksOnly: true}}
		server := must(s.try(spec))(t)
		run(server, "echo behind >/tmp/index.html; exec httpd -f -h /tmp")
		answers(server, "localhost", "behind")

		spec = specOf(open, nil)
		spec.Policy.Level = sdk.LevelWorkspaceWrite
		spec.Links = []sdk.Link{{Name: "app", Port: 80, Address: "127.64.0.1", Sandbox: server.ref.ID, To: "http"}}
		spec.Names = []sdk.Name{{Name: "app", Address: "127.64.0.1"}, {Name: "web", Address: "127.0.0.1"}}
		front := must(s.try(spec))(t)
		run(front, "echo before $(wget -qO- http://app/) >/tmp/index.html; exec httpd -f -h /tmp")
		answers(front, "web", "before behind")

		spec.Names[0].Name = "renamed"
		front.ref.Notes = must(front.Update(s.ctx, sdk.UpdateRequest{Ref: front.ref, Spec: spec}))(t).Notes
		answers(front, "web", "before behind")
		must(front.Stop(s.ctx, front.ref))(t)
		must(front.Start(s.ctx, front.ref))(t)
		front.want("grep -c -w -e app -e renamed /etc/hosts", "1")
		run(front, "echo after $(wget -qO- http://renamed/) >/tmp/index.html; exec httpd -f -h /tmp")
		answers(front, "web", "after behind")
	})
}
