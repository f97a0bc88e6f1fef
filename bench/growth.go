//go:build linux

package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandform/sandform/internal/enginetest"
)

// growing returns a part that does the same steps at a tenth of a size and at all of it. title has a %s for the size.
func growing(title string, size int, steps func(t *trial, size int)) func(bench) error {
	return func(b bench) error {
		var trials [2]*trial
		for i, size := range []int{size / 10, size} {
			t := newTrial(filepath.Join(b.dir, fmt.Sprint(size)), weigh)
			steps(t, size)
			if err := cmp.Or(t.end(), os.RemoveAll(t.dir)); err != nil {
				return err
			}
			trials[i] = t
		}
		for _, step := range trials[1].steps {
			b.reportGrowth(fmt.Sprintf(title, thousands(size))+": "+step, trials[1].result(step), trials[0].result(step))
		}
		return nil
	}
}

// workload returns the attributes of a sandbox that idles on a runtime. mode is an expression.
func workload(runtime, image, mode string) string {
	if runtime == "js" {
		return fmt.Sprintf(`script = "var count = 0, mode = '${%s}'; globalThis.receiveMessage = step => count += step"`, mode)
	}
	return fmt.Sprintf(`runtime = %q
  image = %q
  command = ["sh", "-c", "echo started; exec sleep 999999"]
  env = { MODE = %s }
  stop_timeout = 0`, runtime, image, mode)
}

func liveSandboxes(runtime string) func(*trial, int) {
	return func(t *trial, count int) {
		configure := func(first string) {
			t.write("main.sf.hcl", "project { name = \"bench-live\" }\nsandbox \"s\" {\n  count = %d\n  %s\n}\n",
				count, workload(runtime, enginetest.Image, fmt.Sprintf(`count.index == 0 ? %q : "a"`, first)))
		}
		configure("a")
		t.command(firstApply, applyLine, "")
		t.thrice(noChange, "sandform plan", noChanges)
		configure("b")
		t.command(changeOne, applyLine+" -destroy-data", "")
		t.command(destroy, destroyLine, "")
	}
}

func declaredSandboxes(t *trial, count int) {
	t.write("main.sf.hcl", "%s", declaredServices(count))
	t.command("`fmt`", "sandform fmt", "")
	t.command("`validate`", "sandform validate", "")
	t.command("`plan -out`", "sandform plan -out=saved.sfplan", fmt.Sprint(count+2*count/10, " to add"))
	t.command("`show` of that", "sandform show saved.sfplan", "to add")
	t.command("`graph`", "sandform graph", "service0")
	t.write("main.sf.hcl", `project { name = "bench-declared" }
locals {
  ports = { for i in range(%d) : "team${i}" => [for j in range(10) : 10 * i + j] }
  shard = merge([for team, ports in local.ports : { for port in ports : "${team}-${port}" => port }]...)
}
sandbox "s" {
  for_each = local.shard
  command  = ["worker", lookup(local.shard, each.key), length(local.shard), element(keys(local.shard), each.value + 1)]
}
`, count/10)
	t.command("`plan` of one `for_each` that looks things up", "sandform plan", fmt.Sprint(count, " to add"))
}

// copyImage returns a configuration whose one sandbox is started by run alone, in an image with the folder "files".
func copyImage(runtime, base string) string {
	return fmt.Sprintf(`project { name = "bench-image" }
image "app" {
  from = %q
  copy {
    source = "./files"
    target = "/app"
  }
}
sandbox "default" {
  runtime = %q
  image = image.app
  on_demand = true
}
`, base, runtime)
}

func largeImage(t *trial, megabytes int) {
	t.tree(2*megabytes, megabytes*1e6)
	t.write("main.sf.hcl", "%s", copyImage("docker", enginetest.Image))
	t.command("build and load into Docker", applyLine, "")
	t.command("", destroyLine, "")
	t.write("main.sf.hcl", "%s", copyImage("process", enginetest.Image))
	t.command("build for the process runtime", applyLine, "")
	t.command("unpack and `run`", "sandform run -- ls /app", "pkg0")
	t.command("", destroyLine, "")
}

func largeContext(t *trial, files int) {
	t.tree(files, files*2000)
	t.write("main.sf.hcl", "%s", copyImage("docker", enginetest.Image))
	t.command("first plan", "sandform plan", "to add")
	t.command("build and load into Docker", applyLine, "")
	t.thrice(noChange, "sandform plan", noChanges)
	t.command("", destroyLine, "")
}

func largeBaseline(t *trial, files int) {
	t.tree(files, files*2000)
	for _, runtime := range []string{"process", "docker"} {
		t.write("rules/main.sf.hcl", `project { name = "bench-baseline" }
sandbox "s" {
  %s
  mount {
    source = "../files"
    target = "/files"
  }
  audit { watch = ["/files"] }
}
`, workload(runtime, enginetest.Image, `"a"`))
		t.command("`baseline record`, "+runtime, "sandform baseline record -chdir=rules", "")
		t.command("", applyLine+" -chdir=rules", "")
		t.command("`drift`, "+runtime, "sandform drift -chdir=rules", "")
		t.command("", destroyLine+" -chdir=rules", "")
	}
}

// fileRules grants every other file of a tree, so that no two rules can become one.
func fileRules(t *trial, rules int) {
	t.do(func() error { return writeTree(filepath.Join(t.dir, "files"), 2*rules, rules*1000) })
	var paths []string
	for i := range rules {
		paths = append(paths, fmt.Sprintf("%q", "files/"+treeFile(2*i)))
	}
	for _, runtime := range []string{"process", "docker"} {
		t.write("main.sf.hcl", "project { name = \"bench-rules\" }\nsandbox \"default\" {\n  %s\n  on_demand = true\n  filesystem { read = [%s] }\n}\n",
			workload(runtime, enginetest.Image, `"a"`), strings.Join(paths, ",\n"))
		t.command("`plan`, "+runtime, "sandform plan", "")
		t.command("`run`, "+runtime, "sandform run -- ls "+filepath.Join(t.dir, "files", treeFile(2*rules-2)), "module")
	}
}

func largeHeap(t *trial, megabytes int) {
	const recordsInMegabyte = 4000
	records := megabytes * recordsInMegabyte
	t.write("main.sf.hcl", `project { name = "bench-heap" }
sandbox "s" {
  script = <<-EOT
    var seed = 1, next = () => seed = seed * 48271 %% 2147483647
    var records = Array.from({length: %d}, (_, id) => ({id, name: next().toString(36), scores: [next() / 7, next() / 11]}))
  EOT
  limits { memory = "512MiB" }
}
`, records)
	t.command(firstApply, applyLine, "")
	t.thrice("`eval` that changes it", "sandform eval s records[7].id++,records.length", fmt.Sprint(records))
	t.command("`snapshot`", "sandform snapshot s -out=heap", "")
	t.command("`restore`", "sandform restore s heap", "")
	t.command("", destroyLine, "")
}
