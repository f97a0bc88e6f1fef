package images_test

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/schema"
)

func building() schema.Image { return schema.Image{Build: &schema.Build{Context: "."}} }

func TestADockerfileUsesItsPinnedBases(t *testing.T) {
	c := onEngine(t)
	registry := c.startRegistry()
	publish := func(version string) {
		for _, repo := range []string{"from", "copy", "mount"} {
			_, digest := registry.publish(repo+":1", c.marked(repo+version, runtime.GOARCH))
			c.removeLater(registry.host + "/" + repo + "@" + digest)
		}
	}
	publish("1")
	c.write(map[string]string{"Dockerfile": strings.NewReplacer("HOST", registry.host, "\n", "\r\n").Replace("\ufeff" + `ARG REPO=none
FROM HOST/${REPO}:1 AS first
FROM HOST/unused:1 AS unused
FROM ` + busybox + ` AS last
COPY --from=first /mark /from
COPY --from=HOST/copy:1 \
  /mark /copy
RUN --mount=from=HOST/mount:1,target=/m cp /m/mark /mount
FROM HOST/unused:2
`)})
	spec := building()
	spec.Build.Args, spec.Build.Target = map[string]string{"REPO": "from"}, "last"
	c.resolve(spec)
	publish("2")

	root := c.root(c.realize(spec))
	wantEqual(t, "the files", []string{root["from"], root["copy"], root["mount"]}, []string{"644 0 from1", "644 0 copy1", "644 0 mount1"})
	before := registry.requests.Load()
	c.resolve(spec)
	wantEqual(t, "requests to the registry", registry.requests.Load(), before)
}

func TestSettingsApplyOverADockerfile(t *testing.T) {
	c := onEngine(t)
	c.write(map[string]string{"Dockerfile": "FROM " + busybox + "\nENV A=1 B=1\nLABEL sandform.address=x"})
	plain := c.realize(building())
	wantEqual(t, "the labels", plain.Config.Labels, map[string]string{images.InputsLabel: plain.Digest})

	spec := building()
	spec.Env, spec.User, spec.Command = map[string]string{"B": `"$2'`}, "7", []string{"sh", "-c", "echo $A $B $(id -u)"}
	image := c.realize(spec)
	wantEqual(t, "the output", c.docker("run", "--rm", "--network=none", image.Ref), `1 "$2' 7`)
	wantEqual(t, "the number of tags", len(must(c.engine.ImageTags(t.Context(), "sandform.local/"+c.project+"/"))), 2)
}

func TestRunHasNoNetworkUnlessAsked(t *testing.T) {
	c := onEngine(t)
	const probe = " (grep -q eth0 /proc/net/dev && echo online || echo offline) >> /seen"
	c.write(map[string]string{"Dockerfile": "FROM " + busybox + "\nRUN" + probe})
	spec := building()
	wantEqual(t, "by default", c.root(c.realize(spec))["seen"], "644 0 offline")
	spec.Build.Network = true
	wantEqual(t, "with a network", c.root(c.realize(spec))["seen"], "644 0 online")
}

func TestAFailedBuildShowsItsLastOutput(t *testing.T) {
	c := onEngine(t)
	c.write(map[string]string{"Dockerfile": "FROM " + busybox + "\nRUN seq 1 99; printf '\\033[2Jgone\\n'; exit 3"})
	var statuses []string
	err := c.resolve(building()).Realize(t.Context(), c.engine, func(status string) { statuses = append(statuses, status) })
	wantError(t, err, "step 2/2 RUN seq", "exit code: 3", "| 99\n", `\x1b[2Jgone`, "network = true")
	if strings.Contains(fmt.Sprint(err), "| 50\n") || !strings.Contains(fmt.Sprint(statuses), "step 2/2 RUN") {
		t.Errorf("got the error %v after %q", err, statuses)
	}

	c.write(map[string]string{"Dockerfile": "FROM \\\n" + busybox + "\nRUNN true"})
	wantError(t, c.resolve(building()).Realize(t.Context(), c.engine, nil), "line 3", "RUNN")
}

func TestTheContextHonoursIgnoreFiles(t *testing.T) {
	c := onEngine(t)
	long := strings.Repeat("a", 120) + "é"
	c.write(map[string]string{
		"Dockerfile": "FROM scratch\nCOPY . /", ".dockerignore": "\ufeff.dockerignore\r\n*.log\r\nbuild\r\n!build/*/keep\r\n",
		long: "", "x.log": "", "build/junk": "", "build/a/keep": "", "build/b/junk": "", ".git/HEAD": "", "baselines/a.json": "",
	})
	image := c.realize(building())
	wantEqual(t, "the files", slices.Sorted(maps.Keys(c.root(image))), []string{"Dockerfile", long, "build/", "build/a/", "build/a/keep"})

	c.write(map[string]string{"x.log": "edited", "Dockerfile": "FROM scratch\r\nCOPY . /"})
	wantEqual(t, "the digest", c.resolve(building()).Digest, image.Digest)
	c.write(map[string]string{"build/a/keep": "edited", "Dockerfile": "FROM scratch\nCOPY . /app"})
	wantEqual(t, "the changed inputs", changedInputs(image, c.resolve(building())), []string{"context/build/a/keep", "dockerfile"})

	c.write(map[string]string{"Dockerfile.dockerignore": "*\n!x.log\n!.git"})
	wantEqual(t, "the inputs", slices.Sorted(maps.Keys(c.resolve(building()).Inputs)),
		[]string{"context/.git/HEAD", "context/x.log", "dockerfile"})
	c.write(map[string]string{"Dockerfile.dockerignore": "a\n[\n"})
	_, err := c.try(building())
	wantError(t, err, "Dockerfile.dockerignore:2:")

	outside := schema.Image{Build: &schema.Build{Context: "./build/a", Dockerfile: "../../Other"}}
	_, err = c.try(outside)
	wantError(t, err, "there is no file")
	c.write(map[string]string{"Other": "FROM scratch\nCOPY keep /"})
	wantEqual(t, "the root", c.root(c.realize(outside)), map[string]string{"keep": "644 0 edited"})
}

func TestEverySettingChangesTheDigest(t *testing.T) {
	c := newCheckout(t)
	c.write(map[string]string{"Dockerfile": "FROM scratch AS a\nFROM scratch"})
	seen := map[string]int{}
	for i, change := range []func(*schema.Image){
		func(*schema.Image) {},
		func(s *schema.Image) { s.Build.Args = map[string]string{"A": "1"} },
		func(s *schema.Image) { s.Build.Target = "a" },
		func(s *schema.Image) { s.Build.Network = true },
		func(s *schema.Image) { s.Platform = "linux/arm64" },
		func(s *schema.Image) { s.Env = map[string]string{"A": "1"} },
		func(s *schema.Image) { s.Labels = map[string]string{"A": "1"} },
		func(s *schema.Image) { s.User = "1" },
		func(s *schema.Image) { s.Workdir = "/a" },
		func(s *schema.Image) { s.Entrypoint = []string{} },
		func(s *schema.Image) { s.Entrypoint = []string{"a"} },
		func(s *schema.Image) { s.Command = []string{"a"} },
	} {
		spec := building()
		change(&spec)
		digest := c.resolve(spec).Digest
		if earlier, found := seen[digest]; found {
			t.Errorf("changes %d and %d give one digest", earlier, i)
		}
		seen[digest] = i
	}
}
