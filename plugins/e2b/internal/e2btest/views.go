package e2btest

import "time"

// identity is in every view of a sandbox.
type identity struct {
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	Alias       string `json:"alias,omitempty"`
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
}

// accessView answers create, connect, resume and fork. No other has the traffic token.
type accessView struct {
	identity
	AccessToken  string `json:"envdAccessToken,omitempty"`
	TrafficToken string `json:"trafficAccessToken,omitempty"`
	Domain       string `json:"domain"`
}

type listedView struct {
	identity
	StartedAt  time.Time         `json:"startedAt"`
	EndAt      time.Time         `json:"endAt"`
	CPUCount   int               `json:"cpuCount"`
	MemoryMB   int               `json:"memoryMB"`
	DiskSizeMB int               `json:"diskSizeMB"`
	State      State             `json:"state"`
	Metadata   map[string]string `json:"metadata,omitempty"`
}

type detailView struct {
	listedView
	AccessToken   string         `json:"envdAccessToken,omitempty"`
	Domain        *string        `json:"domain"`
	AllowInternet *bool          `json:"allowInternetAccess"`
	Network       *networkConfig `json:"network,omitempty"`
	Lifecycle     struct {
		AutoResume bool   `json:"autoResume"`
		OnTimeout  string `json:"onTimeout"`
	} `json:"lifecycle"`
}

func (b *sandbox) identity() identity {
	return identity{b.ID, b.template.id, b.template.Name, "00000000", b.template.EnvdVersion}
}

func (b *sandbox) access() accessView {
	return accessView{b.identity(), b.AccessToken, b.TrafficToken, Domain}
}

func (b *sandbox) listed() listedView {
	return listedView{
		identity: b.identity(), StartedAt: b.StartedAt.UTC(), EndAt: b.EndAt.UTC(),
		CPUCount: 2, MemoryMB: 512, DiskSizeMB: 4096, State: b.State, Metadata: b.Metadata,
	}
}

func (b *sandbox) detail() detailView {
	view := detailView{listedView: b.listed(), AccessToken: b.AccessToken, AllowInternet: b.allowInternet, Network: b.network}
	if b.State == Running {
		view.Domain = new(Domain)
	}
	view.Lifecycle.AutoResume, view.Lifecycle.OnTimeout = b.AutoResume, "kill"
	if b.AutoPause {
		view.Lifecycle.OnTimeout = "pause"
	}
	return view
}
