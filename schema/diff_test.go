package schema

import (
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	_ "github.com/sandform/sandform/internal/seeded"
)

// fill gives every declared field of v a drawn value, so that a new field is covered without a change here.
func fill(t *rapid.T, v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(rapid.SampledFrom([]string{"", "a", "b", "a b\n"}).Draw(t, "text"))
	case reflect.Bool:
		v.SetBool(rapid.Bool().Draw(t, "flag"))
	case reflect.Int64:
		v.SetInt(rapid.Int64Range(0, 3).Draw(t, "number") * int64(1500*time.Millisecond))
	case reflect.Float64:
		v.SetFloat(float64(rapid.IntRange(0, 3).Draw(t, "tenths")) / 10)
	case reflect.Pointer:
		if rapid.Bool().Draw(t, "present") {
			v.Set(reflect.New(v.Type().Elem()))
			fill(t, v.Elem())
			v.Interface().(defaulter).setDefaults()
		}
	case reflect.Slice:
		size := rapid.IntRange(0, 2).Draw(t, "size")
		v.Set(reflect.MakeSlice(v.Type(), size, size))
		for i := range size {
			fill(t, v.Index(i))
		}
	case reflect.Map:
		v.Set(reflect.ValueOf(rapid.MapOfN(rapid.SampledFrom([]string{"k", "l"}), rapid.SampledFrom([]string{"", "v"}), 0, 2).Draw(t, "map")))
	case reflect.Struct:
		for _, f := range fieldsOf(v.Type()) {
			if fill(t, v.Field(f.index)); f.set {
				sortSet(v.Field(f.index))
			}
		}
	}
}

func drawSpec(t *rapid.T, kind Kind) Spec {
	spec := newSpec(kind)
	fill(t, spec.contents())
	return spec
}

var kinds = rapid.SampledFrom([]Kind{KindSandbox, KindSandbox, KindImage, KindVolume, KindNetwork})

func spell(t *rapid.T, spec Spec) string {
	text, err := json.Marshal(spec)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestDiffOfEqualSpecsIsEmpty(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		spec := drawSpec(t, kinds.Draw(t, "kind"))
		var stored Spec
		if err := json.Unmarshal([]byte(spell(t, spec)), &stored); err != nil {
			t.Fatal(err)
		}
		if differences := Diff(spec, stored); differences != nil {
			t.Fatalf("a spec differs from its stored self: %+v", differences)
		}
	})
}

func TestDiffFindsAChangeInAnyField(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		kind := kinds.Draw(t, "kind")
		before, other := drawSpec(t, kind), drawSpec(t, kind)
		name := rapid.SampledFrom(fieldsOf(before.contents().Type())).Draw(t, "field").name
		after := before.With([]FieldPath{{name}}, other)

		differences := Diff(before, after)
		if changed := !(Subject{Spec: before, ID: "x"}).Value().RawEquals(Subject{Spec: after, ID: "x"}.Value()); changed && differences == nil {
			t.Fatalf("%s changed unseen: %s to %s", name, spell(t, before), spell(t, after))
		}
		for _, d := range differences {
			if d.Path != name && !Within(d.Path[:len(name)], name) || d.Before == d.After && d.Items == nil {
				t.Fatalf("%s changed, and the diff has %+v", name, d)
			}
			back := Diff(after, before)
			undone := back[slices.IndexFunc(back, func(b Difference) bool { return b.Path == d.Path })]
			if d.Access == Narrows && undone.Access != Widens {
				t.Fatalf("%s narrows access, but undoing that is %q", d.Path, undone.Access)
			}
		}
	})
}

func TestDiffTakesItsMeaningFromTheFields(t *testing.T) {
	for name, test := range map[string]struct {
		change   func(*Sandbox)
		access   Access
		replaces bool
	}{
		"more memory":    {func(s *Sandbox) { s.Limits.Memory *= 2 }, Widens, false},
		"fewer pids":     {func(s *Sandbox) { s.Limits.Pids-- }, Narrows, false},
		"a timeout":      {func(s *Sandbox) { s.Limits.Timeout = 1 }, Narrows, false},
		"a grant":        {func(s *Sandbox) { s.Filesystem.Read = []HostPath{"."} }, Widens, true},
		"a hide":         {func(s *Sandbox) { s.Filesystem.Hide = []Pattern{"x"} }, Narrows, true},
		"a command":      {func(s *Sandbox) { s.Command = []string{"x"} }, Same, true},
		"an audit":       {func(s *Sandbox) { s.Audit = &Audit{Ignore: []Pattern{"/x"}} }, Narrows, false},
		"the undeclared": {func(s *Sandbox) { s.OCIRuntime = "x" }, Widens, true},
	} {
		var before, after Sandbox
		before.setDefaults()
		after.setDefaults()
		test.change(&after)
		if got := Diff(Spec{Sandbox: &before}, Spec{Sandbox: &after}); len(got) != 1 || got[0].Access != test.access || got[0].Replaces != test.replaces {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestAddressesComeApartAgain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.StringN(1, 60, -1), rapid.StringMatching(`[a"\]\[.\\ ]{1,4}(\.volume\[)?`))
		key, other, path := text.Draw(t, "key"), text.Draw(t, "other"), "/"+text.Draw(t, "path")
		address := Address("sandbox.w[" + strconv.Quote(key) + "]")
		volume := address.VolumeAt(path)
		if address.Key() != key || address.Kind() != KindSandbox || address.Block() != "sandbox.w" || ParseAddress(string(address)) != address {
			t.Fatalf("%s does not come apart", address)
		}
		if volume.Kind() != KindVolume || volume.Owner() != address || !address.Covers(volume) || Address("sandbox.w").Covers("sandbox.w2") {
			t.Fatalf("%s does not come apart", volume)
		}
		name := address.ObjectName("p")
		if !madeOf(name, "-_") || key != other && name == Address("sandbox.w["+strconv.Quote(other)+"]").ObjectName("p") {
			t.Fatalf("%q is unsafe, or also the name for %q", name, other)
		}
	})
}

func TestSpellings(t *testing.T) {
	for _, test := range []struct {
		into      parser
		want      string
		spellings []string
	}{
		{new(Bytes), "512MiB", []string{"512m", "512M", "512MiB", "512 MB", "0.5g", "536870912", " 512mb "}},
		{new(Duration), "1m30s", []string{"90", "90s", "1m30s", "1.5m", "1m 30s"}},
		{new(Capability), "NET_ADMIN", []string{"NET_ADMIN", "net_admin", "CAP_NET_ADMIN", "Cap_Net_Admin"}},
		{new(Port), "127.0.0.1:80:80/tcp", []string{"80", "80:80", "localhost:80:80/TCP", "127.0.0.1:080:80"}},
		{new(Port), "[::1]:53:5353/udp", []string{"[::1]:53:5353/udp", "[0:0::1]:53:5353/UDP"}},
		{new(Device), "/dev/fuse:/dev/fuse:rwm", []string{"/dev/fuse", "/dev//fuse:mwr", "/dev/fuse:/dev/fuse"}},
		{new(HostPath), "./a", []string{"a", "./a/", "b/../a"}},
		{new(HostPath), "~/a", []string{"~/a", "~//a/."}},
	} {
		for _, spelling := range test.spellings {
			if err := test.into.parse(spelling); err != nil || text(reflect.ValueOf(test.into).Elem()) != test.want {
				t.Errorf("%q is %v (%v), want %s", spelling, reflect.ValueOf(test.into).Elem(), err, test.want)
			}
		}
	}
	for into, spellings := range map[parser][]string{
		new(Bytes): {"", "-1", "1x", "NaN", "1e30g"}, new(Duration): {"-1s", "soon", "1ns"}, new(User): {"", "-1", "a:b:c", "4294967296", "1:"},
		new(Port): {"0", "65536", ":80:80", "80-90:80-90", "80/sctp", "example.test:80:80"},
	} {
		for _, spelling := range spellings {
			if into.parse(spelling) == nil {
				t.Errorf("%T takes %q", into, spelling)
			}
		}
	}
}
