// Package project is one instance of one configuration: how it is identified,
// its configuration, its records and its lock.
package project

import (
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/memo"
	"github.com/sbx-provisioner/sbx/internal/model"
)

// Options choose a configuration and one instance of it.
type Options struct {
	Dir      string   // absolute: where discovery starts
	Files    []string // -f
	Instance string   // default: model.DefaultInstance
	Vars     []string
	VarFiles []string
	Environ  []string

	// Saved holds the variables of a saved plan.
	Saved map[string]json.RawMessage

	// ID chooses a project by its name in state, instead of by discovery.
	ID string

	// Stateless says that the command does not use this project's records.
	Stateless bool

	LockTimeout time.Duration

	// Discard lets changes remove and overwrite work without saving it.
	Discard bool

	// Observer, if set, is told of progress, one event at a time.
	Observer func(engine.Event)
}

// Project is one instance of one configuration. The configuration is read only
// by operations that need it, so the rest work when it is broken or gone.
type Project struct {
	Engine   *engine.Engine
	Options  Options
	Instance model.Instance

	// Source is where the configuration is. If it cannot be used, SourceErr says why.
	Source    config.Source
	SourceErr error

	// aliases is set if state may know the project by several ids, one for each
	// order of its files.
	aliases []string

	loads  memo.Map[struct{}, *Config]
	shared *shared
}

// shared is common to the instances that one command opens.
type shared struct {
	texts     config.Texts
	pins      memo.Map[string, model.Lock] // by project folder
	modules   memo.Map[[2]string, string]  // their files, by project folder and source
	observing sync.Mutex
	noticed   sync.Map
}

// None is for a command that covers every project, and is in none. observer may be nil.
func None(e *engine.Engine, observer func(engine.Event)) *Project {
	return &Project{Engine: e, Options: Options{Observer: observer}, shared: &shared{}}
}

// Sibling is the same configuration under another instance's key.
func (p *Project) Sibling(key string) *Project {
	return &Project{
		Engine: p.Engine, Options: p.Options, Source: p.Source, SourceErr: p.SourceErr, aliases: p.aliases, shared: p.shared,
		Instance: model.Instance{Project: p.Instance.Project, Key: key},
	}
}

// Other is any instance that state knows. Only one of this project has a configuration.
func (p *Project) Other(in model.Instance) *Project {
	other := p.Sibling(in.Key)
	if other.Instance, other.aliases = in, nil; !slices.Contains(p.IDs(), in.Project) {
		other.Source = config.Source{}
		other.SourceErr = fmt.Errorf("it belongs to the project %s; run sbx there", in.Project)
	}
	return other
}

// Emit passes an event to the observer.
func (p *Project) Emit(event engine.Event) {
	if p.Options.Observer == nil {
		return
	}
	p.shared.observing.Lock()
	defer p.shared.observing.Unlock()
	event.Time = time.Now()
	p.Options.Observer(event)
}

// Notice tells the user something.
func (p *Project) Notice(format string, args ...any) {
	p.Emit(engine.Event{Type: engine.EventNotice, Message: fmt.Sprintf(format, args...)})
}

// NoticeOnce gives only the first of a command's notices that have the same key.
func (p *Project) NoticeOnce(key, format string, args ...any) {
	if _, repeated := p.shared.noticed.LoadOrStore(key, true); !repeated {
		p.Notice(format, args...)
	}
}

// Warn gives warnings as notices, for commands that show no diagnostics unless they fail.
func (p *Project) Warn(warnings diag.List) {
	for _, warning := range warnings {
		p.Notice("Warning: %s. %s", warning.Summary, warning.Detail)
	}
}
