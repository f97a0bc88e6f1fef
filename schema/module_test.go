package schema

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"
	"pgregory.net/rapid"
)

// loadTree loads the configuration in root/ of a txtar archive, which gets a project block.
func loadTree(t *testing.T, archive string) (*Config, error) {
	t.Helper()
	dir := t.TempDir()
	for _, file := range txtar.Parse([]byte(archive + "\n-- root/project.sf.hcl --\n" + projectBlock)).Files {
		path := filepath.Join(dir, file.Name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, file.Data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	location, err := Find(filepath.Join(dir, "root"), true, "")
	if err != nil {
		t.Fatal(err)
	}
	return Load(location, Options{Runtimes: []string{RuntimeDocker, RuntimeProcess}, Builtins: []string{"root_user"}})
}

func mustLoadTree(t *testing.T, archive string) (*Config, map[Address]*Resource) {
	t.Helper()
	config, err := loadTree(t, archive)
	if err != nil {
		t.Fatal(err)
	}
	resources := map[Address]*Resource{}
	for _, r := range config.Resources {
		for _, need := range r.DependsOn {
			if !slices.ContainsFunc(config.Resources[:len(resources)], func(other *Resource) bool { return other.Address.Block() == need }) {
				t.Errorf("%s comes before %s, which it needs", r.Address, need)
			}
		}
		resources[r.Address] = r
	}
	return config, resources
}

func expect[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestModulesPassResourcesInAndOut(t *testing.T) {
	config, resources := mustLoadTree(t, `
-- root/main.sf.hcl --
image "base" { from = "scratch" }
volume "data" { for_each = toset(["a", "b/c"]) }
network "shared" {}
profile "default" { env = { ROOT = "1" } }
profile "extra" { env = { FROM = "root" } }
module "team" {
  source   = "./team"
  for_each = volume.data
  image    = image.base
  volume   = each.value
  networks = [network.shared]
  profile  = profile.extra
}
sandbox "front" {
  image    = module.team["a"].image
  profiles = [module.team["a"].profile]
  network { join = [module.team["a"].network] }
}
output "ids" { value = { for key, team in module.team : key => team.volume_id } }
-- root/team/main.sf.hcl --
variable "image" {}
variable "volume" {}
variable "networks" { type = list(any) }
variable "profile" {}
variable "size" {
  type    = number
  default = 2
}
image "own" { from = var.image }
profile "extra" { env = { MODULE = "1" } }
module "net" { source = "../net" }
sandbox "worker" {
  count    = var.size
  image    = image.own
  profiles = [var.profile]
  mount {
    volume = var.volume
    target = "/data"
  }
  network { join = concat(var.networks, [module.net.network]) }
}
output "image" { value = image.own }
output "profile" { value = profile.extra }
output "network" { value = module.net.network }
output "volume_id" { value = var.volume.id }
-- root/net/main.sf.hcl --
network "own" {}
output "network" { value = network.own }
`)
	worker := resources[`module.team["b/c"].sandbox.worker[1]`].Spec.Sandbox
	expect(t, worker.Image, `module.team["b/c"].image.own`)
	expect(t, IsImageAddress(worker.Image), true)
	expect(t, worker.Mounts[0].Volume, `volume.data["b/c"]`)
	expect(t, worker.Network.Join, []string{`module.team["b/c"].module.net.network.own`, "network.shared"})
	expect(t, worker.Env, map[string]string{"ROOT": "1", "FROM": "root"})

	front := resources["sandbox.front"]
	expect(t, front.Spec.Sandbox.Env, map[string]string{"ROOT": "1", "MODULE": "1"})
	expect(t, SortSet(slices.Clone(front.DependsOn)), []Address{
		`module.team["a"].image.own`, `module.team["a"].module.net.network.own`, "volume.data",
	})

	outputs, err := config.Outputs(func(address Address) (Subject, bool) {
		return Subject{Address: address, Spec: resources[address].Spec, ID: "id-" + address.Key()}, true
	})
	if err != nil {
		t.Fatal(err)
	}
	expect(t, outputs[0].Value.GetAttr("b/c").AsString(), "id-b/c")
	expect(t, outputsOf(t, config)["ids"], `{"a":null,"b/c":null}`) // that pass left nothing behind
}

func TestModulesWaitForNoMoreThanTheyUse(t *testing.T) {
	_, resources := mustLoadTree(t, `
-- root/main.sf.hcl --
sandbox "first" {}
module "a" {
  source = "./m"
  count  = 3
  peer   = module.b[count.index].volume
}
module "b" {
  source     = "./m"
  count      = 3
  peer       = module.a[0].volume
  depends_on = [sandbox.first]
}
module "none" {
  source = "./m"
  count  = 0
  peer   = "x"
}
sandbox "last" {
  depends_on = [module.outer]
  env        = { N = length(module.none[*].volume) }
}
module "outer" {
  source     = "./outer"
  depends_on = [sandbox.first]
}
-- root/outer/main.sf.hcl --
module "inner" {
  source = "../m"
  peer   = { volume = "none" }
}
-- root/m/main.sf.hcl --
variable "peer" {}
volume "v" {}
sandbox "s" { env = { PEER = jsonencode(try(var.peer.name, "")) } }
output "volume" { value = volume.v }
`)
	expect(t, resources["module.outer.module.inner.sandbox.s"].DependsOn, []Address{"sandbox.first"})
	expect(t, SortSet(slices.Clone(resources["sandbox.last"].DependsOn)), []Address{"module.outer.module.inner.sandbox.s", "module.outer.module.inner.volume.v"})
	expect(t, resources["module.a[2].sandbox.s"].DependsOn, []Address{"module.b[2].volume.v"})
}

func TestModulePathsHoldInAnyCheckout(t *testing.T) {
	config, resources := mustLoadTree(t, `
-- root/main.sf.hcl --
module "m" {
  source = "../shared/m"
  given  = "${path.module}/given"
}
sandbox "s" {
  filesystem {
    read = [module.m.folder, "./own", abspath("./absolute")]
    hide = ["a/b"]
  }
}
output "text" { value = module.m.text }
-- shared/m/main.sf.hcl --
variable "given" {}
include "more/rules.hcl" {}
sandbox "s" {
  profiles = [profile.more]
  filesystem {
    read = ["./plain", "${path.module}/own", "${path.root}/../up", var.given, "/etc"]
    hide = ["${path.module}/own/*.pem"]
  }
}
output "folder" { value = "${path.module}/out" }
output "text" { value = trimspace(file("note")) }
-- shared/m/more/rules.hcl --
profile "more" {
  filesystem { read = ["./included"] }
}
-- shared/m/note --
beside the module
`)
	files := resources["module.m.sandbox.s"].Spec.Sandbox.Filesystem
	expect(t, files.Read, []HostPath{"../shared/m/more/included", "../shared/m/own", "../shared/m/plain", "../up", "./given", "/etc"})
	expect(t, files.Hide, []Pattern{"../shared/m/own/*.pem"})
	files = resources["sandbox.s"].Spec.Sandbox.Filesystem
	expect(t, files.Read, []HostPath{"../shared/m/out", "./own", HostPath(config.Anchors.Abs("./absolute"))})
	expect(t, files.Hide, []Pattern{"a/b"})
	expect(t, outputsOf(t, config)["text"], `"beside the module"`)
	expect(t, slices.Contains(config.Inputs, config.Anchors.Abs("../shared/m")), true)
}

func TestMovesInsideModulesStartAtTheRoot(t *testing.T) {
	config, _ := mustLoadTree(t, `
-- root/main.sf.hcl --
module "new" {
  source   = "./m"
  for_each = toset(["a", "b"])
}
`+movedBlocks("module.old module.new", `volume.loose module.new["b"].volume.was`)+`
-- root/m/main.sf.hcl --
volume "is" {}
removed { from = sandbox.gone }
`+movedBlocks("volume.was volume.is"))
	expect(t, afterMoves(config, `module.old["a"].volume.was`), `module.new["a"].volume.is`)
	expect(t, afterMoves(config, "volume.loose"), `module.new["b"].volume.is`)
	expect(t, afterMoves(config, "volume.was"), "volume.was")
	expect(t, len(config.Removals), 1)
	expect(t, config.Removals[0].From.Covers(`module.new["c"].sandbox.gone[0]`), true)
}

func TestMistakesInModules(t *testing.T) {
	const call = `module "m" { source = "./m" }` + "\n"
	with := func(argument string) string { return "module \"m\" {\nsource = \"./m\"\n" + argument + "\n}\n" }
	for _, c := range []struct{ root, module, want string }{
		{call, `project { name = "q" }`, "Not allowed in a module"},
		{call, `approval { signers = "x" }`, "Not allowed in a module"},
		{call, `waiver "root_user" {}`, "Only the root can lift a policy"},
		{call, `policy "p" {}`, "Not allowed in a module"},
		{call, `policy_pack "p" {}`, "Not allowed in a module"},
		{call, `profile "default" {}`, "The root's default profile holds"},
		{call, `profile "p" { locked = false }`, "The lock holds for the whole project"},
		{call, "include \"w.hcl\" {}\n-- root/m/w.hcl --\n" + `waiver "root_user" {}`, "Only the root can lift a policy"},
		{call, `module "back" { source = "../" }`, "Circular modules"},
		{call, `module "self" { source = "./" }`, "Circular modules"},
		{call, `variable "v" {}`, `The argument "v" is required`},
		{call, `variable "count" { default = 1 }`, "Name taken"},
		{call + `volume "v" {}`, `locals { x = volume.v }`, "There is no volume.v"},
		{call + `locals { x = module.m.vale }`, `output "value" { value = 1 }`, `Did you mean "value"?`},
		{call + `locals { x = module.m.volume.v }`, `volume "v" {}`, "only its outputs can be used"},
		{call + `output "o" { value = module.m.o }`, "output \"o\" {\nvalue = 1\nsensitive = true\n}", "Sensitive value in the open"},
		{call + `volume "v" { depends_on = [module.n] }`, "", "There is no module.n"},
		{call + movedBlocks("module.m module.n"), "", "Moved, but still declared"},
		{call + "removed { from = module.m.volume.v }", `volume "v" {}`, "Removed, but still declared"},
		{with("count = 0"), `sandbox "s" { env = local.nothing }`, "There is no local.nothing"},
		{with("count = 0\nv = local.nothing"), `variable "v" {}`, "There is no local.nothing"},
		{with("count = 20000"), "", "Too many modules"},
		{with("sise = 1"), `variable "size" { default = 1 }`, `Did you mean "size"?`},
		{with(`v = "x"`), `variable "v" { type = number }`, "The value from module.m does not fit"},
		{with(`v = sensitive("x")`), `variable "v" {}` + "\n" + `sandbox "s" { command = [var.v] }`, "Sensitive value in the open"},
		{with("v = 1"), "variable \"v\" {\nvalidation {\ncondition = var.v > 1\nerror_message = \"Too few.\"\n}\n}", "Invalid value for module.m.var.v"},
		{with("v = module.m.o"), `variable "v" {}` + "\n" + `output "o" { value = var.v }`, "Circular reference"},
		{with("depends_on = [module.m]"), `volume "v" {}`, "Circular reference"},
		{with("count = module.m[0].o"), `output "o" { value = 1 }`, "Circular reference"},
		{`module "m" { source = "example.test/m" }`, "", "Nothing is downloaded"},
		{`module "m" { source = "./${var.x}" }`, "", "It must be written out"},
		{`module "m" { source = "./nowhere" }`, "", "No such module"},
		{`module "m" {}`, "", `The argument "source" is required`},
	} {
		_, err := loadTree(t, "-- root/main.sf.hcl --\n"+c.root+"\n-- root/m/main.sf.hcl --\n"+c.module)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s\nwith %s\ngave %v, want %q", c.root, c.module, err, c.want)
		}
	}
}

func TestRunawayModulesAreRefused(t *testing.T) {
	nest := func(levels int, calls ...string) (archive string) {
		for level := range levels {
			archive += "-- " + strings.TrimSuffix("root"+strconv.Itoa(level), "0") + "/main.sf.hcl --\n"
			for _, name := range calls {
				archive += fmt.Sprintf("module %q { source = \"../root%d\" }\n", name, level+1)
			}
		}
		return archive + fmt.Sprintf("-- root%d/main.sf.hcl --\nvolume \"v\" {}", levels)
	}
	for want, archive := range map[string]string{
		"Nested too deeply": nest(9, "a") + "\n" + `module "x" { source = "../deep" }`, "Too many modules": nest(9, "a", "b", "c", "d", "e"),
	} {
		for depth := range MaxModuleDepth {
			archive += fmt.Sprintf("\n-- deep%s/main.sf.hcl --\nmodule \"m\" { source = \"./m\" }", strings.Repeat("/m", depth))
		}
		if _, err := loadTree(t, archive); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAddressesInModules(t *testing.T) {
	const worker Address = `module.team["a"].module.db[0].sandbox.worker["x"]`
	for typed, want := range map[string]Address{
		"module.team[a].module.db[0].worker[x]": worker, string(worker): worker, "module.team['a']": `module.team["a"]`,
		"module.team": "module.team", "module": "sandbox.module", "module.m.volume.v": "module.m.volume.v",
	} {
		expect(t, ParseAddress(typed), want)
	}
	for outer, want := range map[Address]bool{
		"module.team": true, `module.team["a"]`: true, "module.team.module.db.sandbox.worker": true, `module.team["a"].module.db`: true,
		"module.tea": false, `module.team["b"]`: false, "sandbox.worker": false, "module.team.sandbox.worker": false, "module.db": false,
	} {
		if outer.Covers(worker) != want {
			t.Errorf("%s covers %s: %t", outer, worker, !want)
		}
	}
	expect(t, worker.LocalName(), "worker-x.in-db-0.in-team-a")
	expect(t, worker.FileName(), "module.team@a.module.db@0.sandbox.worker")
	expect(t, Address("module.m[2].sandbox.a").Compare("module.m[10].sandbox.a") < 0, true)
	expect(t, Address("module.m.sandbox.db").PeerNames("network.shared"), []string{"db.in-m"})
	expect(t, Address("module.m.sandbox.db").PeerNames("module.m.network.own"), []string{"db.in-m", "db"})
	expect(t, Address("sandbox.db[0]").PeerNames("module.m.network.own"), []string{"db", "db-0"})
}

func TestAnyKeyLeavesAnAddressWhole(t *testing.T) {
	keys := rapid.OneOf(rapid.StringN(1, 20, -1), rapid.StringMatching(`(module\.|\.volume\[|\]|"|\\|\.|/|a){1,6}`))
	rapid.Check(t, func(t *rapid.T) {
		var module Address
		for _, key := range rapid.SliceOfN(keys, 1, MaxModuleDepth).Draw(t, "modules") {
			module = Address("module.m[" + strconv.Quote(key) + "]").in(module)
		}
		key := keys.Draw(t, "key")
		block := module + ".sandbox.s"
		a := block + Address("["+strconv.Quote(key)+"]")
		volume := a.VolumeAt("/" + key)
		if a.Kind() != KindSandbox || a.Name() != "s" || a.Key() != key || a.Block() != block || a.Module() != module || ParseAddress(string(a)) != a ||
			volume.Kind() != KindVolume || volume.Owner() != a || !module.keyless().Covers(volume) || !block.Covers(a) || a.Covers(block) {
			t.Fatalf("%s is taken apart wrongly", a)
		}
		if !madeOf(volume.LocalName(), "_-.") || !madeOf(a.FileName(), "_-.@") || len(volume.LocalName()) > 200 || len(a.FileName()) > 240 {
			t.Fatalf("%s has the names %s and %s", a, volume.LocalName(), a.FileName())
		}
	})
}
