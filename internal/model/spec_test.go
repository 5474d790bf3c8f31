package model_test

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
	"github.com/sbx-provisioner/sbx/sdk"
)

// Several functions list a spec's fields by hand, and still compile if one is forgotten.
// TestEveryFieldOfASpec changes each field in turn and requires each function to notice.
// These tables have the exceptions, with the reason. An entry covers the fields below it.
var (
	notForBackend = map[string]string{
		"Backend":                     "it chooses the backend",
		"SetupPolicy":                 "it is sent as the Policy of a spec of its own",
		"Policy.Exec":                 "sbx enforces it",
		"Policy.Network.Authorities":  "it is made from CAFiles",
		"Policy.CAFiles.Summary":      "it is for users",
		"Command":                     "it goes through the runtime",
		"Workdir":                     "it goes through the runtime",
		"Path":                        "it goes through the runtime",
		"Env":                         "it goes through the runtime",
		"Secrets":                     "it goes through the runtime",
		"Credentials":                 "they go to the gateway in a call of their own",
		"Files":                       "it goes through the runtime",
		"HomeFiles":                   "it goes through the runtime",
		"Setup":                       "it goes through the runtime",
		"Services":                    "it goes through the runtime",
		"Hooks":                       "it goes through the runtime",
		"Workspace.Exclude":           "sbx copies the files",
		"Workspace.Include":           "sbx copies the files",
		"Workspace.Git":               "sbx copies the files",
		"Workspace.History":           "sbx copies the files",
		"Workspace.Head":              "sbx copies the files",
		"Workspace.Checkout":          "sbx copies the files",
		"Labels":                      "only state has it",
		"DependsOn":                   "it orders the steps of an apply",
		"Links.Backend":               "sbx checks that backend's capabilities",
		"Caches.Name":                 "a backend knows a cache by its key",
		"Lifecycle.PreventDestroy":    "sbx enforces it",
		"Lifecycle.Reuse":             "sbx enforces it",
		"Lifecycle.DestroyOnComplete": "sbx enforces it",
		"Lifecycle.Snapshot":          "sbx asks for the snapshot",
	}
	notInPlan = map[string]string{
		"Policy.Network.Authorities":      "only a backend's spec has it",
		"SetupPolicy.Network.Authorities": "only a backend's spec has it",
		"Workspace.Checkout":              "a change arrives as Contents.History",
		"Workspace.Guards.Identity":       "it is not configuration; Decide gives a reason instead",
		"Links.Backend":                   "a target that moves to another backend gets a new id, which shows",
		"Services.Caches.Key":             "it is made from the name and the sandbox's address",
		"Caches.Key":                      "it is made from the name and the project",
	}
	needsNoCapability = map[string]string{
		"Names":                      "sbx warns where a backend ignores them",
		"Settings":                   "the plugin's schema covers it",
		"Policy.Network.Allow":       "the mode's capability covers it",
		"Policy.Network.Authorities": "a backend that ignores it trusts less",
		"Policy.Network.Deny":        "the mode's capability covers it",
	}
)

func TestEveryFieldOfASpec(t *testing.T) {
	declared, sent := full[model.Spec](), full[sdk.Spec]()

	t.Run("ForBackend", func(t *testing.T) {
		requireEach[model.Spec](t, notForBackend, func(path string) bool {
			got := changed[model.Spec](path).ForBackend()
			if path == "Services.Name" || path == "Services.Aliases" { // all that a spec has of a service
				return reflect.DeepEqual(got.Names, declared.ForBackend().Names)
			}
			return !reflect.DeepEqual(got, declared.ForBackend())
		})
		walk(reflect.ValueOf(new(declared.ForBackend())).Elem(), "", func(path string, v reflect.Value) {
			if v.IsZero() {
				t.Errorf("it never sets %s", path)
			}
		})
	})
	t.Run("plan", func(t *testing.T) {
		requireEach[model.Spec](t, notInPlan, func(path string) bool {
			specs := []model.Spec{full[model.Spec](), changed[model.Spec](path)}
			walk(reflect.ValueOf(specs), "", func(at string, v reflect.Value) {
				if at == strings.TrimSuffix(path, "Line")+"Argv" { // a command never has both
					v.SetZero()
				}
			})
			have := &model.Observed{Record: model.Record{Phase: model.PhaseReady, Spec: specs[0]}, Status: model.StatusRunning}
			change := plan.Decide(plan.Desired{Spec: specs[1]}, have)
			return change.Action != plan.None && len(change.Attributes) > 0
		})
	})
	t.Run("state", func(t *testing.T) {
		requireEach[model.Spec](t, nil, func(path string) bool {
			var read model.Spec
			stored, err := json.Marshal(changed[model.Spec](path))
			return err == nil && json.Unmarshal(stored, &read) == nil && reflect.DeepEqual(read, changed[model.Spec](path))
		})
	})
	t.Run("Equal", func(t *testing.T) {
		if !sent.Equal(full[sdk.Spec]()) {
			t.Fatal("a spec differs from its copy")
		}
		requireEach[sdk.Spec](t, nil, func(path string) bool { return !sent.Equal(changed[sdk.Spec](path)) })
	})
	t.Run("Requires", func(t *testing.T) {
		// A field of a port, say, is covered by the capability that any port needs.
		requireEach[sdk.Spec](t, needsNoCapability, func(path string) bool {
			without := edited[sdk.Spec](func(at string, v reflect.Value) {
				if at == path || within(path, at) && v.Kind() != reflect.Struct {
					v.SetZero()
				}
			})
			return !slices.Equal(without.Requires(), sent.Requires())
		})
	})
	t.Run("wire", func(t *testing.T) {
		echo := launchEcho(t)
		received := echo(sent)
		if !reflect.DeepEqual(received, sent) {
			t.Errorf("sent %+v, and the plugin got %+v", sent, received)
		}
		// This names the field that was lost.
		requireEach[sdk.Spec](t, nil, func(path string) bool { return !reflect.DeepEqual(echo(changed[sdk.Spec](path)), received) })
	})
}

// requireEach requires that handled is true of exactly the fields that are not excepted.
func requireEach[Spec any](t *testing.T, exceptions map[string]string, handled func(path string) bool) {
	t.Helper()
	var paths []string
	edited[Spec](func(path string, v reflect.Value) {
		if isLeaf(v) {
			paths = append(paths, path)
		}
	})
	unused := maps.Clone(exceptions)
	for _, path := range paths {
		excepted := false
		for entry := range exceptions {
			if within(path, entry) {
				excepted = true
				delete(unused, entry)
			}
		}
		if got := handled(path); !got && !excepted {
			t.Errorf("%s is left out: handle it, or list it as an exception", path)
		} else if got && excepted {
			t.Errorf("%s is handled, but listed as an exception", path)
		}
	}
	if len(unused) > 0 {
		t.Errorf("these exceptions name no field: %v", unused)
	}
}

func within(path, parent string) bool { return path == parent || strings.HasPrefix(path, parent+".") }

var rawJSON = reflect.TypeFor[json.RawMessage]()

func isLeaf(v reflect.Value) bool {
	return v.Type() == rawJSON || !slices.Contains([]reflect.Kind{reflect.Struct, reflect.Pointer, reflect.Slice, reflect.Map}, v.Kind())
}

// walk visits a value, which visit may change, and then its parts. A path names
// fields as Go selects them; a map's keys are at PATH.(key).
func walk(v reflect.Value, path string, visit func(path string, v reflect.Value)) {
	if visit(path, v); isLeaf(v) || v.Kind() != reflect.Struct && v.IsNil() {
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.Anonymous {
				walk(value, path, visit)
			} else {
				walk(value, strings.TrimPrefix(path+"."+field.Name, "."), visit)
			}
		}
	case reflect.Pointer:
		walk(v.Elem(), path, visit)
	case reflect.Slice:
		for i := range v.Len() {
			walk(v.Index(i), path, visit)
		}
	default:
		rebuilt := reflect.MakeMap(v.Type())
		for oldKey, oldValue := range v.Seq2() {
			key, value := reflect.New(oldKey.Type()).Elem(), reflect.New(oldValue.Type()).Elem()
			key.Set(oldKey)
			value.Set(oldValue)
			walk(key, path+".(key)", visit)
			walk(value, path, visit)
			rebuilt.SetMapIndex(key, value)
		}
		v.Set(rebuilt)
	}
}

// choices are two values for each type whose value decides whether other fields count.
var choices = map[reflect.Type][2]string{
	reflect.TypeFor[sdk.NetworkMode](): {string(sdk.NetworkAllowlist), string(sdk.NetworkOpen)},
	reflect.TypeFor[sdk.GuardKind]():   {string(sdk.GuardHidden), string(sdk.GuardReadOnly)},
}

// set gives a leaf the first or the second of two values that depend on n.
func set(v reflect.Value, n, which int) {
	n = 2*n + which
	switch choice, limited := choices[v.Type()]; {
	case limited:
		v.SetString(choice[which])
	case v.Type() == rawJSON:
		v.SetBytes([]byte(strconv.Itoa(n)))
	case v.Kind() == reflect.String:
		v.SetString("v" + strconv.Itoa(n))
	case v.Kind() == reflect.Bool:
		v.SetBool(which == 0)
	default:
		v.Set(reflect.ValueOf(n).Convert(v.Type()))
	}
}

// full has every field set and one element in each list and map. Values differ, so
// that two fields cannot be swapped unnoticed.
func full[Spec any]() (spec Spec) {
	n := 0
	walk(reflect.ValueOf(&spec).Elem(), "", func(_ string, v reflect.Value) {
		switch n++; {
		case isLeaf(v):
			set(v, n, 0)
		case v.Kind() == reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
		case v.Kind() == reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		case v.Kind() == reflect.Map:
			v.Set(reflect.MakeMap(v.Type()))
			v.SetMapIndex(reflect.Zero(v.Type().Key()), reflect.Zero(v.Type().Elem()))
		}
	})
	return spec
}

func edited[Spec any](edit func(path string, v reflect.Value)) Spec {
	spec := full[Spec]()
	walk(reflect.ValueOf(&spec).Elem(), "", edit)
	return spec
}

// changed is full with another value in one field.
func changed[Spec any](path string) Spec {
	return edited[Spec](func(at string, v reflect.Value) {
		if at == path && isLeaf(v) {
			set(v, 0, 1)
		}
	})
}

// TestMain lets the test binary play a plugin.
func TestMain(m *testing.M) {
	if os.Args[len(os.Args)-1] == "echo" {
		sdk.Serve(echoPlugin{})
	}
	m.Run()
}

// echoPlugin answers a review with the current spec, which the SDK passes on unchecked.
type echoPlugin struct {
	sdk.Plugin
	sdk.Backend
}

func (p echoPlugin) Configure(context.Context, sdk.ConfigureRequest) (sdk.Backend, error) {
	return p, nil
}

func (echoPlugin) Probe(context.Context) (sdk.Host, error) {
	return sdk.Host{Capabilities: map[sdk.Capability]sdk.Support{sdk.CapLevelFull: sdk.Supported(""), sdk.CapNetworkOpen: sdk.Supported("")}}, nil
}

func (echoPlugin) Review(_ context.Context, req sdk.ReviewRequest) (sdk.Review, error) {
	encoded, err := json.Marshal(req.Current)
	return sdk.Review{Warnings: []string{string(encoded)}}, err
}

// launchEcho returns a function that gives a spec as a plugin receives it.
func launchEcho(t *testing.T) func(sdk.Spec) sdk.Spec {
	client, err := sdk.Launch(t.Context(), sdk.LaunchOptions{Name: "echo", Command: func() *exec.Cmd { return exec.Command(os.Args[0], "echo") }})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	backend, err := client.Configure(t.Context(), sdk.ConfigureRequest{})
	if err != nil {
		t.Fatal(err)
	}
	plain := sdk.Spec{Policy: sdk.Policy{Level: sdk.LevelFull, Network: sdk.Network{Mode: sdk.NetworkOpen}}}
	return func(spec sdk.Spec) (received sdk.Spec) {
		review, err := backend.(sdk.Reviewer).Review(t.Context(), sdk.ReviewRequest{Spec: plain, Current: &spec})
		if err == nil {
			err = json.Unmarshal([]byte(review.Warnings[0]), &received)
		}
		if err != nil {
			t.Fatal(err)
		}
		return received
	}
}
