package schema

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func movedBlocks(pairs ...string) (text string) {
	for _, pair := range pairs {
		from, to, _ := strings.Cut(pair, " ")
		text += fmt.Sprintf("moved {\n from = %s\n to = %s\n}\n", from, to)
	}
	return text
}

func afterMoves(config *Config, address Address) Address {
	for _, m := range config.Moves {
		address, _ = m.Apply(address)
	}
	return address
}

func TestMovesAreFollowedInAnyWrittenOrder(t *testing.T) {
	pairs := []string{
		`sandbox.a sandbox.b`, `sandbox.b[0] sandbox.b["x"]`, `sandbox.b sandbox.c`, `sandbox.a[7] sandbox.alone`,
		`volume.v volume.v[0]`, `volume.v volume.v[0]`, `volume.w["k"] volume.w`,
		`module.m module.n`, `module.n module.n["k"]`, `module.m.volume.out volume.out`,
		`module.n["k"].sandbox.s module.n["k"].sandbox.t`, `sandbox.in module.m.sandbox.in`,
	}
	rapid.Check(t, func(r *rapid.T) {
		config := mustLoad(t, mainFile(movedBlocks(rapid.Permutation(pairs).Draw(r, "order")...)), Options{})
		for from, want := range map[Address]Address{
			`sandbox.a`: `sandbox.c`, `sandbox.a[0]`: `sandbox.c["x"]`, `sandbox.a[1].volume["/d"]`: `sandbox.c[1].volume["/d"]`,
			`sandbox.a[7]`: `sandbox.alone`, `sandbox.ab`: `sandbox.ab`,
			`volume.v`: `volume.v[0]`, `volume.v[1]`: `volume.v[1]`, `volume.w["k"]`: `volume.w`,
			`module.m.sandbox.s[2]`: `module.n["k"].sandbox.t[2]`, `module.m[3].sandbox.s`: `module.n[3].sandbox.s`,
			`module.m.volume.out`: `volume.out`, `sandbox.in`: `module.n["k"].sandbox.in`,
		} {
			if got := afterMoves(config, from); got != want {
				r.Fatalf("%s moved to %s, want %s", from, got, want)
			}
		}
	})
}

func TestRemovalsDestroyUnlessToldNotTo(t *testing.T) {
	config := mustLoad(t, mainFile("removed { from = module.m }\nremoved {\n from = module.m.volume.v\n lifecycle { destroy = false }\n}"), Options{})
	if r := config.Removals; len(r) != 2 || r[0].From != "module.m" || !r[0].Destroy || r[1].From != "module.m.volume.v" || r[1].Destroy {
		t.Errorf("removals: %+v", r)
	}
}

func TestMistakesInMoves(t *testing.T) {
	for text, want := range map[string]string{
		movedBlocks("sandbox.a sandbox.b", "sandbox.b sandbox.c", "sandbox.c sandbox.a"): "sandbox.a → sandbox.b → sandbox.c → sandbox.a",
		movedBlocks("sandbox.a sandbox.b", "sandbox.a sandbox.c"):                        "Ambiguous move",
		movedBlocks("sandbox.a sandbox.c", "sandbox.b sandbox.c"):                        "Ambiguous move",
		movedBlocks("sandbox.a volume.a"):                                                "Move between kinds",
		movedBlocks("module.a module.a.sandbox.b"):                                       "Move between kinds",
		movedBlocks("sandbox.a sandbox.a"):                                               "same address",
		movedBlocks(`"sandbox.a" sandbox.b`):                                             "Invalid from",
		movedBlocks("sandbox.a sandbox.b.name"):                                          "Invalid to",
		movedBlocks("sandbox.a[1.5] sandbox.b"):                                          "Invalid from",
		movedBlocks("profile.a profile.b"):                                               "Invalid from",
		movedBlocks("volume.a volume.b") + `volume "a" { count = 0 }`:                    "Moved, but still declared",
		movedBlocks("volume.a[0] volume.b") + `volume "a" { count = 1 }`:                 "Moved, but still declared",
		movedBlocks("volume.a volume.b[0]") + `volume "a" {}`:                            "Moved, but still declared",
		"removed { from = volume.a }\n" + `volume "a" {}`:                                "Removed, but still declared",
		"removed { from = volume.a[0] }":                                                 "with no keys",
		"removed { from = volume.a }\nremoved { from = volume.a }":                       "Declared twice",
	} {
		if _, err := load(t, mainFile(text), Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngave %v, want %q", text, err, want)
		}
	}
	mustLoad(t, mainFile(movedBlocks("volume.a volume.a[0]", "volume.a[5] volume.b")+`volume "a" { count = 1 }`), Options{})
}
