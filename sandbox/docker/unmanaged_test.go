package docker

import (
	"encoding/json"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/sandform/sandform/schema"
)

// alter changes a value of any type that the engine's structs use.
func alter(t *testing.T, v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(v.String() + "x")
	case reflect.Bool:
		v.SetBool(!v.Bool())
	case reflect.Int, reflect.Int64:
		v.SetInt(v.Int() + 1)
	case reflect.Uint, reflect.Uint16, reflect.Uint64:
		v.SetUint(v.Uint() + 1)
	case reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
		}
		alter(t, v.Elem())
	case reflect.Struct:
		if v.NumField() > 0 {
			alter(t, v.Field(0))
		}
	case reflect.Array:
		alter(t, v.Index(0))
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		alter(t, v.Index(0))
	case reflect.Map:
		if v.IsNil() {
			v.Set(reflect.MakeMap(v.Type()))
		}
		v.SetMapIndex(reflect.ValueOf("x").Convert(v.Type().Key()), reflect.Zero(v.Type().Elem()))
	default:
		t.Fatalf("cannot alter a %s", v.Type())
	}
}

// TestNoFieldIsForgotten alters each field of Config and HostConfig in turn, and expects drift unless it is on the ignore list.
func TestNoFieldIsForgotten(t *testing.T) {
	const address = "sandbox.s"
	e, o := &Engine{project: "p"}, origin{Version: originVersion, DefaultRuntime: "runc", Helper: installation{"v", "/v"}}
	spec := &schema.Sandbox{
		ImageID: "sha256:1", User: "1:1", Restart: schema.RestartNo, StopTimeout: schema.Duration(time.Second),
		Limits: schema.Limits{Memory: 1 << 30, CPUs: 1, Pids: 99},
	}
	observe := func(change func(settings)) schema.Spec {
		c := e.settingsOf(address, spec, "", o, nil)
		c.Labels = map[string]string{labelAddress: address, labelOrigin: o.label()}
		c.Host.MaskedPaths = []string{"/proc/kcore", "/proc/keys", "/proc/scsi", "/sys/firmware"}
		c.Host.ReadonlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
		change(c)
		inspected := &container.InspectResponse{Config: c.Config, NetworkSettings: &container.NetworkSettings{}}
		inspected.ContainerJSONBase = &container.ContainerJSONBase{Name: "/p-s", Image: c.Image, HostConfig: c.Host, State: &container.State{}}
		object, err := e.sandboxObject(inspected, nil)
		if err != nil {
			t.Fatal(err)
		}
		return object.Spec
	}
	untouched := observe(func(settings) {})
	if len(untouched.Sandbox.Unmanaged) > 0 {
		t.Fatalf("an untouched container has drift: %v", untouched.Sandbox.Unmanaged)
	}

	var names []string
	for _, f := range engineFields() {
		names = append(names, f.name)
		altered := observe(func(c settings) { alter(t, f.in(c)) })
		if seen, ignored := schema.Diff(untouched, altered) != nil, ignoredFields[f.name] != ""; seen == ignored {
			text, _ := json.Marshal(altered)
			t.Errorf("%s: seen as drift %t, on the ignore list %t: %s", f.name, seen, ignored, text)
		}
	}
	if want := reflect.TypeFor[container.Config]().NumField() + reflect.TypeFor[container.HostConfig]().NumField() - 1 +
		reflect.TypeFor[container.Resources]().NumField(); len(names) != want {
		t.Errorf("walked %d fields of %d", len(names), want)
	}
	listed := slices.Clone(mappedFields)
	for name := range ignoredFields {
		listed = append(listed, name)
	}
	for name := range completedFields {
		listed = append(listed, name)
	}
	for _, name := range listed {
		if !slices.Contains(names, name) {
			t.Errorf("the tables name %s, which the engine does not have", name)
		}
	}
}
