package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/internal/service"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Each side looks for the other's things, and finds its own.
func TestServicesAndCommandsAreApart(t *testing.T) {
	const (
		look   = `cat /proc/[0-9]*/environ 2>/dev/null | tr '\0' '\n' | grep '^MARK=' | sort -u`
		server = `echo served >/data/page; cat >/data/cgi-bin/look <<'END'
#!/bin/sh
echo; ` + look + `
END
chmod +x /data/cgi-bin/look; exec httpd -f -p 127.0.0.1:8080 -h /data`
	)
	for name, c := range map[string]struct {
		settings object
		level    sdk.Level
	}{"root": {nil, sdk.LevelFull}, "run_as": {object{"run_as": "1000"}, sdk.LevelReadOnly}} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			spec := s.spec(c.settings)
			spec.Policy.Level = c.level
			b := s.create(spec)
			runtime, ctx := b.runtime(), t.Context()
			check(t, runtime.SetSecrets(ctx, sdk.SetSecretsRequest{Secrets: map[string]string{"MARK": "secret"}}))
			check(t, runtime.StartService(ctx, sdk.ServiceRequest{Name: "web", Image: sdk.ServiceImage{
				Name: rig.Busybox, Args: []string{"sh", "-c", "mkdir /data/cgi-bin; " + server}, Env: map[string]string{"MARK": "service"}, Data: "/data",
			}}))
			b.want(`for i in $(seq 300); do wget -qO- 127.0.0.1:8080/page && break; sleep 0.1; done`, "served")

			var seen strings.Builder
			must(runtime.Exec(ctx, sdk.ExecRequest{Line: `wget -qO- 127.0.0.1:8080/cgi-bin/look; ` + look, Secrets: []string{"MARK"}, Stdout: &seen}))(t)
			if got := fmt.Sprint(strings.Fields(seen.String())); got != "[MARK=service MARK=secret]" {
				t.Errorf("the service and then the command see %s", got)
			}
			b.want(`for page in /proc/[0-9]*/root/data/page $(find /.sbx -name page); do echo changed >$page; done; killall httpd; wget -qO- 127.0.0.1:8080/page`, "served")

			spec.Lifetime.KeepAlive = time.Second
			b.update(spec)
			eventually(t, "the service to end with the sandbox", func() bool {
				x := sandboxPodOf(b.pod())
				return x.state(mainContainer).Terminated != nil && x.services()[0].state.Terminated != nil
			})
		})
	}
}

// The first release made pods with one container, which has the data too.
func TestServiceInAPodWithNoAnchor(t *testing.T) {
	s := newSite(t)
	b, spec := sandbox{s, newRef()}, s.spec(nil)
	pod := must(parseSpec(spec))(t).pod(b.ref, "")
	for _, other := range pod.Spec.Containers[1:] {
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, other.VolumeMounts[1:]...)
	}
	pod.Spec.Containers = pod.Spec.Containers[:1]
	must(s.admin.pods.Create(t.Context(), pod, metav1.CreateOptions{}))(t)
	check(t, s.try(b.ref, spec))
	check(t, b.runtime().StartService(t.Context(), sdk.ServiceRequest{Name: "idle", Image: sdk.ServiceImage{Name: rig.Busybox, Args: []string{"sh", "-c", "touch /data/kept; exec sleep 1000"}, Data: "/data"}}))
	b.want(`for i in $(seq 300); do ls `+dataPath(dataVolume(0))+` | grep . && break; sleep 0.1; done`, "kept")
	check(t, b.runtime().StopService(t.Context(), sdk.StopServiceRequest{Name: "idle", Remove: true}))
	b.want(`ls `+dataPath(dataVolume(0))+`; pidof sleep`, "")
}

func TestPostgresPresetUnderRunAs(t *testing.T) {
	s := newSite(t)
	rig.Kubernetes(t, rig.PostgresImage)
	// A LimitRange asks as much of the container that only anchors services.
	s.make("/api/v1/NS/limitranges", `{metadata: {name: least}, spec: {limits: [{type: Container, min: {cpu: 20m, memory: 64Mi}, defaultRequest: {cpu: 20m, memory: 64Mi}}]}}`)
	runtime := s.create(s.spec(object{"run_as": "1000"})).runtime()
	db := model.Service{Name: "db", Preset: model.Postgres, Port: 5432, Settings: must(sdk.EncodeSettings(object{"image": rig.PostgresImage}))(t)}
	record := model.Record{Seed: "seed", NestedData: true}
	// The second start finds the data of the first.
	for range 2 {
		check(t, runtime.StartService(t.Context(), service.Request(db, record, sdk.ExecRequest{})))
		eventually(t, "the server to accept its password", func() bool {
			if status := must(runtime.Services(t.Context()))(t)[0]; !status.Running {
				t.Fatalf("it has ended: %s", status.Output)
			}
			return service.Probe(t.Context(), runtime, db, db.Access(record.Seeds())) == nil
		})
	}
}

func TestServiceSettingsAPodTakesOrRefuses(t *testing.T) {
	var pod spec
	pod.RunAs = "1000"
	image := func(settings object) sdk.ServiceSpec {
		return sdk.ServiceSpec{Name: "db", Image: "i", Settings: must(sdk.EncodeSettings(settings))(t)}
	}
	for want, service := range map[string]sdk.ServiceSpec{
		"cannot have the file /f": {Image: "i", Files: []string{"/f"}},
		"never restarts":          {Image: "i", RestartOnFailure: true},
		"only by number":          image(object{"user": "nobody"}),
		"cannot be root":          image(object{"user": "0"}),
		"cannot clear":            image(object{"entrypoint": []string{""}}),
	} {
		if _, err := pod.reviewServices([]sdk.ServiceSpec{service}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}

	s := newSite(t)
	runtime := s.create(s.spec(nil)).runtime()
	settings := must(sdk.EncodeSettings(object{"entrypoint": []string{"sh", "-c", "echo $0 $(id -u):$(id -g)"}, "user": "7:8"}))(t)
	check(t, runtime.StartService(t.Context(), sdk.ServiceRequest{Name: "db", Settings: settings, Image: sdk.ServiceImage{Name: rig.Busybox, Args: []string{"one"}}}))
	var output strings.Builder
	job := must(runtime.(sdk.JobRunner).ReadJob(t.Context(), sdk.ReadJobRequest{ID: "db", Service: true, Follow: true, Output: func(piece sdk.JobOutput) error {
		_, err := output.Write(piece.Data)
		return err
	}}))(t)
	if job.Status != sdk.JobEnded || output.String() != "one 7:8\n" {
		t.Errorf("it is %s, and wrote %q", job.Status, output.String())
	}
}
