package e2b

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/control"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	defaultTemplate = "code-interpreter-v1"
	defaultUser     = "user"
)

type sandboxSettings struct {
	fixedSettings
	credentialSettings
}

// fixedSettings cannot change once E2B has created a sandbox.
type fixedSettings struct {
	Template    string `json:"template"`
	User        string `json:"user"`
	AutoPause   bool   `json:"auto_pause,omitempty"`
	PublicPorts bool   `json:"public_ports,omitempty"`
}

func sandboxSchema() sdk.Schema {
	return sdk.Schema{
		{Name: "template", Type: sdk.TypeString, Confined: true, Replaces: true, Description: "The template's name or id, which fixes the image and the size. The default is " + defaultTemplate + "."},
		{Name: "user", Type: sdk.TypeString, Confined: true, Replaces: true, Description: `The template's user who owns the workspace and runs commands. The default is "` + defaultUser + `".`},
		{Name: "auto_pause", Type: sdk.TypeBool, Confined: true, Replaces: true, Description: "When E2B's timeout runs out, the sandbox stops and can start again, instead of expiring."},
		{Name: "public_ports", Type: sdk.TypeBool, Replaces: true, Description: "Let anyone who knows the sandbox's address reach its ports."},
		{Name: "accept_header_rules", Type: sdk.TypeBool, Description: "Allow credentials, although " + headerRuleLimits + "."},
		{Name: "credential_headers", Type: sdk.TypeStringMap, Description: `The header of each credential, by its name. The default is "` + defaultHeader + `".`},
	}
}

func decodeSettings(from sdk.Settings) (sandboxSettings, error) {
	s := sandboxSettings{fixedSettings: fixedSettings{Template: defaultTemplate, User: defaultUser}}
	if err := from.Decode(&s); err != nil {
		return s, err
	}
	s.Template = strings.ToLower(strings.TrimSpace(s.Template))
	switch {
	case !regexp.MustCompile(`^([a-z0-9_-]+/)?[a-z0-9_-]+(:[a-z0-9._-]+)?$`).MatchString(s.Template):
		return s, sdk.Errorf(sdk.CodeInvalid, "the template %q is not of the form [namespace/]name[:tag]; leave it out for %q", s.Template, defaultTemplate)
	case !regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9._-]*$`).MatchString(s.User):
		return s, sdk.Errorf(sdk.CodeInvalid, "the user %q is not a name, and E2B takes no uid or group; leave it out for %q", s.User, defaultUser)
	}
	return s, s.check()
}

// createPlan is a spec in E2B's terms.
type createPlan struct {
	sandboxSettings
	egress   control.Egress
	warnings []string
}

func translate(spec sdk.Spec) (b createPlan, err error) {
	if b.sandboxSettings, err = decodeSettings(spec.Settings); err != nil {
		return b, err
	}
	if b.egress, b.warnings, err = egressFor(spec.Policy.Network); err != nil {
		return b, err
	}
	portWarnings, err := reviewPorts(spec.Ports, b.PublicPorts)
	if err != nil {
		return b, err
	}
	b.warnings = append(b.warnings, portWarnings...)
	b.warnings = append(b.warnings, lifetimeWarnings(spec.Lifetime, b.AutoPause)...)
	if b.PublicPorts {
		b.warnings = append(b.warnings, "public_ports opens every port to anyone who knows the sandbox's id, including the template's code interpreter, which runs code as root and asks for no token")
	}
	return b, nil
}

func lifetimeWarnings(l sdk.Lifetime, autoPause bool) (warnings []string) {
	fate := "expires"
	if autoPause {
		fate = "stops"
	}
	if l == (sdk.Lifetime{}) {
		return []string{fmt.Sprintf("E2B gives every sandbox a timeout: with no ttl or keep_alive, this one %s 1h after it is created, started or updated", fate)}
	}
	if l.KeepAlive > 0 {
		warnings = append(warnings, fmt.Sprintf("keep_alive is renewed only while an sbx is attached: left alone, the sandbox %s even if processes still run in it", fate))
	}
	if l.TTL == 0 || l.TTL > defaultLifetime {
		warnings = append(warnings, fmt.Sprintf("whatever its lifecycle says, the sandbox %s after the longest run that the E2B plan allows (1h on Hobby, 24h on Pro)", fate))
	}
	return warnings
}

func (*backend) Review(_ context.Context, req sdk.ReviewRequest) (review sdk.Review, err error) {
	wanted, err := translate(req.Spec)
	if err != nil {
		return review, err
	}
	if req.Current != nil {
		if current, err := decodeSettings(req.Current.Settings); err != nil || current.fixedSettings != wanted.fixedSettings {
			review.Impact, review.Reason = sdk.ImpactReplace, "E2B fixes a sandbox's settings when it creates it"
		}
	}
	if review.Warnings, err = wanted.review(req.Credentials); err != nil {
		return sdk.Review{}, err
	}
	review.Warnings = append(review.Warnings, wanted.warnings...)
	review.Environment = sdk.Environment{System: "Linux, in a virtual machine of the E2B template " + wanted.Template, Shell: "/bin/sh -c", Workspace: workspace}
	review.Settings, err = sdk.EncodeSettings(wanted.sandboxSettings)
	return review, err
}
