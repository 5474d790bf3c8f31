package docker_test

import (
	"net"
	"net/netip"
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
		spec.Names = []sdk.Name{{Name: "web", Address: "127.0.0.1"}} // which its service sees with a closed network too
		server := must(s.try(spec))(t)
		run(server, "echo $(awk '$2 == \"web\" { print \"behind\" }' /etc/hosts) >/tmp/index.html; exec httpd -f -h /tmp")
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

func TestPublishedPortAvoidsANumberThatIsInUse(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		holder := must(net.Listen("tcp4", "127.0.0.1:0"))(t)
		defer holder.Close()
		taken := netip.MustParseAddrPort(holder.Addr().String())
		spec := specOf(open, nil)
		spec.Ports = []sdk.Port{{Name: "web", Port: 80, HostIP: "127.0.0.1"}}
		made := must(s.Create(s.ctx, sdk.CreateRequest{Ref: s.newRef(), Spec: spec, HostPorts: map[string]uint16{"web": taken.Port()}}))(t)
		if got := made.Ports["web"].Address; got == "" || got == taken.String() {
			t.Errorf("the port is at %q, and %s is in use", got, taken)
		}
		spec.Ports[0].HostPort = taken.Port()
		wantError(t, errorOf(s.try(spec)), sdk.CodeInvalid, `port "web"`, "is in use")
		spec.Ports[0].HostIP = "192.0.2.1"
		wantError(t, errorOf(s.try(spec)), sdk.CodeInvalid, "has no address 192.0.2.1")
	})
}
