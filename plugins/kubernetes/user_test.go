package main

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/sbx-provisioner/sbx/internal/rig"
	"github.com/sbx-provisioner/sbx/sdk"
)

func TestUserHasAnEntryAndAHomeAndPort80(t *testing.T) {
	const look = `echo served >~/index.html; httpd -p 80 -h ~; echo $USER $(id -un):$(id -gn) ~ $(grep -c ^root: /etc/passwd); wget -qO- "http://$(hostname)/"`
	const added = "sandbox sandbox:sandbox /home/sbx 1 served"
	for name, c := range map[string]struct {
		settings object
		level    sdk.Level
	}{
		"uid":            {object{"user": "4242"}, sdk.LevelFull},
		"uid, confined":  {object{"user": "4242", "helper_image": rig.Busybox}, sdk.LevelWorkspaceWrite},
		"run_as":         {object{"run_as": "4242"}, sdk.LevelFull},
		"run_as, sealed": {object{"run_as": "4242:4243"}, sdk.LevelReadOnly},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			spec := s.spec(c.settings)
			spec.Policy.Level = c.level
			b := s.create(spec)
			b.want(look+"; echo >>/etc/passwd || echo refused", added+" refused")
			if c.level == sdk.LevelWorkspaceWrite {
				spec.Policy.Level = sdk.LevelReadOnly
				b.update(spec)
				b.want(look+"; stat -c %u:%a /etc /etc/passwd", added+" 0:755 0:644")
			}
		})
	}
}

func TestListedUserGetsAHomeThatItCanWrite(t *testing.T) {
	s := newSite(t)
	s.create(s.spec(object{"user": "nobody"})).want("touch ~/file && id -un", "nobody")
}

func TestClusterThatRefusesSysctls(t *testing.T) {
	d := &distribution{admit: func(pod *corev1.Pod) (string, string) {
		if len(pod.Spec.SecurityContext.Sysctls) > 0 {
			return "The sysctl net.ipv4.ip_unprivileged_port_start is not allowed", ""
		}
		return "", ""
	}}
	v := d.testBackend(t, object{})
	spec := v.spec(object{}, sdk.Limits{})
	if warnings := must(v.review(spec))(t); !strings.Contains(warnings, "ports below 1024") {
		t.Errorf("got the warnings %q", warnings)
	}
	must(v.ensurePod("box", spec))(t)
}
